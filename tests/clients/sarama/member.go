package main

import (
	"context"
	"log"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"
)

// One lock guards every member's state.
var changed = sync.NewCond(&sync.Mutex{})

func change(apply func()) {
	changed.L.Lock()
	defer changed.L.Unlock()
	apply()
	changed.Broadcast()
}

func waitFor(what string, condition func() bool) {
	timer := time.AfterFunc(time.Minute, func() { log.Fatal("timed out waiting for ", what) })
	defer timer.Stop()
	changed.L.Lock()
	defer changed.L.Unlock()
	for !condition() {
		changed.Wait()
	}
}

type member struct {
	topic      string
	partitions []int32
	records    []record
	stop       func()
}

func join(topic string) *member {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	group, err := sarama.NewConsumerGroup(brokers, topic+"-readers", config)
	must(err)
	running, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	m := &member{topic: topic, stop: func() {
		cancel()
		<-done
		must(group.Close())
	}}
	go func() {
		defer close(done)
		for running.Err() == nil {
			must(group.Consume(running, []string{topic}, m))
		}
	}()
	return m
}

func (m *member) Setup(session sarama.ConsumerGroupSession) error {
	change(func() { m.partitions = session.Claims()[m.topic] })
	return nil
}

func (m *member) Cleanup(sarama.ConsumerGroupSession) error {
	change(func() { m.partitions = nil })
	return nil
}

func (m *member) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		got := record{partition: message.Partition, key: message.Key, value: message.Value}
		for _, header := range message.Headers {
			got.headers = append(got.headers, *header)
		}
		session.MarkMessage(message, "")
		change(func() { m.records = append(m.records, got) })
	}
	return nil
}

// expect requires that the member has read these since the last call, in order, and nothing else.
func (m *member) expect(records []record) {
	waitFor("records", func() bool { return len(m.records) >= len(records) })
	var got []record
	change(func() { got, m.records = m.records, nil })
	slices.SortStableFunc(got, func(a, b record) int { return int(a.partition - b.partition) })
	if !reflect.DeepEqual(got, records) {
		log.Fatalf("expected %q, got %q", records, got)
	}
}
