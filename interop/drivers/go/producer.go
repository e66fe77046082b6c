package main

import (
	"context"
	"fmt"
	"math"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

type outgoing struct {
	Topic      string
	Body       string
	Tag        string
	Keys       []string
	Properties map[string]string
	Queue      *int
}

func (o outgoing) message() *primitive.Message {
	message := primitive.NewMessage(o.Topic, []byte(o.Body)).WithTag(o.Tag).WithKeys(o.Keys)
	for key, value := range o.Properties {
		message.WithProperty(key, value)
	}
	if o.Queue != nil {
		message.Queue = queue(o.Topic, *o.Queue)
	}
	return message
}

// chosenQueue honours a message's own queue and leaves the rest to another selector.
type chosenQueue struct{ otherwise producer.QueueSelector }

func (s chosenQueue) Select(m *primitive.Message, queues []*primitive.MessageQueue, lastBroker string) *primitive.MessageQueue {
	if m.Queue != nil {
		return m.Queue
	}
	return s.otherwise.Select(m, queues, lastBroker)
}

func producerOptions(c command, group string) []producer.Option {
	options := []producer.Option{
		producer.WithNameServer(c.nameServers()),
		producer.WithGroupName(group),
		producer.WithNamespace(c.Namespace),
		producer.WithInstanceName(c.Name),
		producer.WithQueueSelector(chosenQueue{producer.NewRoundRobinQueueSelector()}),
	}
	if !c.Compress {
		options = append(options, producer.WithCompressMsgBodyOverHowmuch(math.MaxInt32))
	}
	if c.Trace {
		options = append(options, producer.WithTrace(c.traceConfig()))
	}
	return options
}

func startProducer(c command) (any, error) {
	p, err := rocketmq.NewProducer(producerOptions(c, c.Name)...)
	if err != nil {
		return nil, err
	}
	running.Store(c.Name, p)
	return nil, p.Start()
}

type outcome struct {
	result *primitive.SendResult
	err    error
}

// dispatch sends in the given mode and returns where each acknowledgement will arrive.
func dispatch(p rocketmq.Producer, mode string, messages []*primitive.Message) ([]chan outcome, error) {
	ctx := context.Background()
	var outcomes []chan outcome
	expect := func() func(*primitive.SendResult, error) {
		done := make(chan outcome, 1)
		outcomes = append(outcomes, done)
		return func(result *primitive.SendResult, err error) { done <- outcome{result, err} }
	}
	if mode == "batch" {
		expect()(p.SendSync(ctx, messages...))
		return outcomes, nil
	}
	for _, message := range messages {
		var err error
		switch mode {
		case "sync":
			expect()(p.SendSync(ctx, message))
		case "async":
			report := expect()
			err = p.SendAsync(ctx, func(_ context.Context, r *primitive.SendResult, e error) { report(r, e) }, message)
		case "oneway":
			err = p.SendOneWay(ctx, message)
		default:
			err = fmt.Errorf("unknown mode %q", mode)
		}
		if err != nil {
			return nil, err
		}
	}
	return outcomes, nil
}

func send(c command) (any, error) {
	p, _ := running.Load(c.Name)
	var messages []*primitive.Message
	for _, o := range c.Messages {
		messages = append(messages, o.message())
	}
	outcomes, err := dispatch(p.(rocketmq.Producer), c.Mode, messages)
	if err != nil {
		return nil, err
	}
	receipts := []object{}
	for _, done := range outcomes {
		o := <-done
		if o.err != nil {
			return nil, o.err
		}
		if o.result.Status != primitive.SendOK {
			return nil, fmt.Errorf("not stored: %v", o.result)
		}
		receipts = append(receipts, receipt(o.result))
	}
	return receipts, nil
}

func receipt(result *primitive.SendResult) object {
	return object{
		"id":       result.MsgID,
		"queue":    result.MessageQueue.QueueId,
		"offset":   result.QueueOffset,
		"offsetId": result.OffsetMsgID,
	}
}
