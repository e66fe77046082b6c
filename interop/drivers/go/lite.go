package main

import (
	"context"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// liteConsumer acknowledges what it has polled only when told to commit.
type liteConsumer struct {
	rocketmq.PullConsumer
	polled []*consumer.ConsumeRequest
}

func lite(c command) *liteConsumer {
	l, _ := running.Load(c.Name)
	return l.(*liteConsumer)
}

func startLiteConsumer(c command) (any, error) {
	pull, err := rocketmq.NewPullConsumer(
		consumer.WithNameServer(c.nameServers()),
		consumer.WithGroupName(c.Group),
		consumer.WithInstance(c.Name),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
	)
	if err != nil {
		return nil, err
	}
	if c.Queues == nil {
		err = pull.Subscribe(c.Topic, consumer.MessageSelector{Type: consumer.TAG, Expression: c.Expression})
	} else {
		var queues []*primitive.MessageQueue
		for _, id := range c.Queues {
			queues = append(queues, queue(c.Topic, id))
		}
		err = pull.Assign(c.Topic, queues)
	}
	if err != nil {
		return nil, err
	}
	running.Store(c.Name, &liteConsumer{PullConsumer: pull})
	return nil, pull.Start()
}

func poll(c command) (any, error) {
	l := lite(c)
	batch, err := l.Poll(context.Background(), c.wait())
	if consumer.IsNoNewMsgError(err) {
		return incoming(), nil
	} else if err != nil {
		return nil, err
	}
	l.polled = append(l.polled, batch)
	return incoming(batch.GetMsgList()...), nil
}

func commit(c command) (any, error) {
	l := lite(c)
	for _, batch := range l.polled {
		l.ACK(context.Background(), batch, consumer.ConsumeSuccess)
	}
	l.polled = nil
	return nil, l.PersistOffset(context.Background(), c.Topic)
}
