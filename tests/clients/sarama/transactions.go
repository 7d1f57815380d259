package main

import (
	"crypto/rand"
	"errors"
	"log"
	"time"

	"github.com/IBM/sarama"
)

// A case's topic also names its producer and group. It has two partitions.
type transactionCase struct {
	topic string
	admin sarama.ClusterAdmin
}

func checkTransactions() {
	admin, err := sarama.NewClusterAdmin(brokers, sarama.NewConfig())
	must(err)
	for _, check := range []func(transactionCase){commitAndAbort, commitOffsets, fenceZombie, timeOut} {
		topic := "transactions-" + rand.Text()
		must(admin.CreateTopic(topic, &sarama.TopicDetail{NumPartitions: 2, ReplicationFactor: 1}, false))
		check(transactionCase{topic, admin})
	}
	must(admin.Close())
}

func commitAndAbort(c transactionCase) {
	producer := transactional(c.topic, time.Minute)
	c.begin(producer, "first")
	must(producer.CommitTxn())
	c.begin(producer, "aborted")
	must(producer.AbortTxn())
	c.begin(producer, "last")
	c.expect(sarama.ReadUncommitted, "first", "aborted", "last")
	must(producer.CommitTxn())
	c.expect(sarama.ReadCommitted, "first", "last")
}

func commitOffsets(c transactionCase) {
	producer := transactional(c.topic, time.Minute)
	commitAt := func(offset int64) map[string][]*sarama.PartitionOffsetMetadata {
		return map[string][]*sarama.PartitionOffsetMetadata{c.topic: {{Partition: 0, Offset: offset}}}
	}
	c.begin(producer, "first")
	must(producer.AddOffsetsToTxn(commitAt(1), c.topic))
	must(producer.CommitTxn())
	c.begin(producer, "aborted")
	must(producer.AddOffsetsToTxn(commitAt(2), c.topic))
	must(producer.AbortTxn())
	// Kafka lets this begin only when it has applied the ends before.
	c.begin(producer, "last")
	must(producer.CommitTxn())
	commits, err := c.admin.ListConsumerGroupOffsets(c.topic, map[string][]int32{c.topic: {0}})
	must(err)
	if got := commits.GetBlock(c.topic, 0); got.Offset != 1 {
		log.Fatalf("expected a commit at 1, got %+v", got)
	}
	c.expect(sarama.ReadCommitted, "first", "last")
}

func fenceZombie(c transactionCase) {
	zombie := transactional(c.topic, time.Minute)
	c.begin(zombie, "zombie")
	successor := transactional(c.topic, time.Minute)
	expectFenced(zombie)
	c.begin(successor, "successor")
	must(successor.CommitTxn())
	c.expect(sarama.ReadCommitted, "successor")
}

func timeOut(c transactionCase) {
	slow, other := transactional(c.topic, 3*time.Second), transactional(c.topic+"-other", time.Minute)
	c.begin(slow, "slow")
	c.begin(other, "behind")
	must(other.CommitTxn())
	// Readers are held up until the broker aborts the first.
	c.expect(sarama.ReadCommitted, "behind")
	expectFenced(slow)
}

func transactional(id string, timeout time.Duration) sarama.SyncProducer {
	config := sarama.NewConfig()
	config.Producer.Transaction.ID = id
	config.Producer.Transaction.Timeout = timeout
	config.Producer.Partitioner = sarama.NewManualPartitioner
	// sarama requires these four.
	config.Producer.Return.Successes = true
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Net.MaxOpenRequests = 1
	producer, err := sarama.NewSyncProducer(brokers, config)
	must(err)
	return producer
}

func expectFenced(producer sarama.SyncProducer) {
	if err := producer.CommitTxn(); !errors.Is(err, sarama.ErrProducerFenced) {
		log.Fatal("expected a fenced commit, got ", err)
	}
}

// begin leaves a transaction open, in which the broker has this value in each partition.
func (c transactionCase) begin(producer sarama.SyncProducer, value string) {
	must(producer.BeginTxn())
	for partition := range int32(2) {
		message := sarama.ProducerMessage{Topic: c.topic, Partition: partition, Value: sarama.StringEncoder(value)}
		_, _, err := producer.SendMessage(&message)
		must(err)
	}
}

// expect requires that each partition begins with these. What must be hidden is written before the last.
func (c transactionCase) expect(isolation sarama.IsolationLevel, values ...string) {
	config := sarama.NewConfig()
	config.Consumer.IsolationLevel = isolation
	consumer, err := sarama.NewConsumer(brokers, config)
	must(err)
	for partition := range int32(2) {
		reader, err := consumer.ConsumePartition(c.topic, partition, sarama.OffsetOldest)
		must(err)
		for _, value := range values {
			select {
			case got := <-reader.Messages():
				if string(got.Value) != value {
					log.Fatalf("expected %q, got %q", value, got.Value)
				}
			case <-time.After(time.Minute):
				log.Fatalf("timed out waiting for %q", value)
			}
		}
		must(reader.Close())
	}
	must(consumer.Close())
}
