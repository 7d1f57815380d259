// Two members share a group through a rebalance, and a third resumes from their commits.
package main

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"runtime/debug"
	"slices"

	"github.com/IBM/sarama"
)

var brokers = []string{os.Getenv("BOOTSTRAP")}

type record struct {
	partition  int32
	key, value []byte
	headers    []sarama.RecordHeader
}

func must(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// send returns the records as a member should give them, with the partitions that sarama chose.
func send(topic string, codec sarama.CompressionCodec, records []record) []record {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true // SyncProducer requires it.
	config.Producer.Compression = codec
	producer, err := sarama.NewSyncProducer(brokers, config)
	must(err)
	var messages []*sarama.ProducerMessage
	for _, it := range records {
		key, value := sarama.ByteEncoder(it.key), sarama.ByteEncoder(it.value)
		messages = append(messages, &sarama.ProducerMessage{Topic: topic, Key: key, Value: value, Headers: it.headers})
	}
	must(producer.SendMessages(messages))
	must(producer.Close())
	for i, message := range messages {
		records[i].partition = message.Partition
	}
	slices.SortStableFunc(records, func(a, b record) int { return int(a.partition - b.partition) })
	return records
}

func produce(label string) []record {
	var records []record
	for n := range 100 {
		records = append(records, record{key: fmt.Append(nil, n), value: fmt.Append(nil, label, n)})
	}
	records = send("shared", sarama.CompressionNone, records)
	samePartition := func(a, b record) bool { return a.partition == b.partition }
	if len(slices.CompactFunc(slices.Clone(records), samePartition)) != 4 {
		log.Fatal("the keys must reach every partition")
	}
	return records
}

func shareAndResume() {
	records := produce("alone")
	first := join("shared")
	first.expect(records)

	second := join("shared")
	waitFor("a split", func() bool { return len(first.partitions) == 2 && len(second.partitions) == 2 })
	var ofFirst, ofSecond []record
	for _, it := range produce("split") {
		if slices.Contains(first.partitions, it.partition) {
			ofFirst = append(ofFirst, it)
		} else {
			ofSecond = append(ofSecond, it)
		}
	}
	first.expect(ofFirst)
	second.expect(ofSecond)

	second.stop()
	waitFor("a takeover", func() bool { return len(first.partitions) == 4 })
	first.expect(produce("taken-over"))
	first.stop()

	records = produce("resumed")
	third := join("shared")
	third.expect(records)
	third.stop()
	for _, it := range []*member{first, second, third} {
		it.expect(nil)
	}
}

func roundTrip() {
	// One key, so that all go to one partition.
	key := []byte("key")
	headers := []sarama.RecordHeader{{Key: key, Value: []byte("1")}, {Key: key, Value: []byte("2")}, {Key: key}}
	var records []record
	for _, codec := range []sarama.CompressionCodec{
		sarama.CompressionGZIP, sarama.CompressionSnappy, sarama.CompressionLZ4, sarama.CompressionZSTD,
	} {
		records = append(records, send("whole", codec, []record{
			{key: key, value: bytes.Repeat([]byte(codec.String()), 500), headers: headers},
			{key: key, value: nil},
			{key: key, value: []byte{}},
		})...)
	}
	member := join("whole")
	member.expect(records)
	member.stop()
}

func main() {
	sarama.Logger = log.Default()
	switch scenario := os.Args[1]; scenario {
	case "groups":
		shareAndResume()
		roundTrip()
	case "transactions":
		checkTransactions()
	default:
		log.Fatal("no scenario is named ", scenario)
	}
	build, _ := debug.ReadBuildInfo()
	for _, module := range build.Deps {
		if module.Path == "github.com/IBM/sarama" {
			fmt.Println("sarama", module.Version[1:])
		}
	}
}
