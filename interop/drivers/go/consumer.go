package main

import (
	"context"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

var positions = map[string]consumer.ConsumeFromWhere{
	"FIRST_OFFSET": consumer.ConsumeFromFirstOffset,
	"LAST_OFFSET":  consumer.ConsumeFromLastOffset,
	"TIMESTAMP":    consumer.ConsumeFromTimestamp,
}

// inbox is the application behind a consumer: it reports every delivery and
// fails as often as it was told to.
type inbox struct {
	sync.Mutex
	subscription command
	attempts     map[string]int
}

func incoming(batch ...*primitive.MessageExt) []object {
	messages := []object{}
	for _, m := range batch {
		messages = append(messages, object{
			"topic":          m.Topic,
			"body":           string(m.Body),
			"tag":            m.GetTags(),
			"keys":           m.GetKeys(),
			"properties":     m.GetProperties(),
			"id":             m.MsgId,
			"queue":          m.Queue.QueueId,
			"offset":         m.QueueOffset,
			"reconsumeTimes": m.ReconsumeTimes,
			"storedBytes":    m.StoreSize,
		})
	}
	return messages
}

func (in *inbox) accept(_ context.Context, batch ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	in.Lock()
	defer in.Unlock()
	emit("delivery", object{"consumer": in.subscription.Name, "messages": incoming(batch...)})
	body := string(batch[0].Body)
	in.attempts[body]++
	switch {
	case in.attempts[body] > in.subscription.Failures:
		return consumer.ConsumeSuccess, nil
	case in.subscription.Ordered:
		return consumer.SuspendCurrentQueueAMoment, nil
	default:
		return consumer.ConsumeRetryLater, nil
	}
}

func startConsumer(c command) (any, error) {
	options := []consumer.Option{
		consumer.WithNameServer(c.nameServers()),
		consumer.WithGroupName(c.Group),
		consumer.WithInstance(c.Instance),
		consumer.WithNamespace(c.Namespace),
		consumer.WithConsumerOrder(c.Ordered),
		// An ordered consumer starts on a queue only at the next renewal of its locks, by default in 20 s.
		consumer.WithRebalanceLockInterval(time.Second),
		consumer.WithConsumeFromWhere(positions[c.Position]),
		consumer.WithConsumeTimestamp(c.Timestamp),
		consumer.WithConsumeMessageBatchMaxSize(c.BatchSize),
		// One goroutine keeps each queue in order, so a later message proves that an earlier one was skipped.
		consumer.WithConsumeGoroutineNums(1),
	}
	if c.Trace {
		options = append(options, consumer.WithTrace(c.traceConfig()))
	}
	if c.Broadcast {
		options = append(options, consumer.WithConsumerModel(consumer.BroadCasting))
	}
	if c.MaxReconsumeTimes != nil {
		options = append(options, consumer.WithMaxReconsumeTimes(*c.MaxReconsumeTimes))
	}
	push, err := rocketmq.NewPushConsumer(options...)
	if err != nil {
		return nil, err
	}
	in := &inbox{subscription: c, attempts: map[string]int{}}
	selector := consumer.MessageSelector{Type: consumer.TAG, Expression: c.Expression}
	if c.SQL {
		selector.Type = consumer.SQL92
	}
	if err := push.Subscribe(c.Topic, selector, in.accept); err != nil {
		return nil, err
	}
	running.Store(c.Name, push)
	return nil, push.Start()
}
