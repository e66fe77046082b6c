package main

import (
	"context"
	"sync"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

var decisions = map[string]primitive.LocalTransactionState{
	"commit":   primitive.CommitMessageState,
	"rollback": primitive.RollbackMessageState,
	"unknown":  primitive.UnkonwnState,
}

// intended holds the decision for each message that is being sent, as the
// client passes its listener nothing but the message.
var intended sync.Map

// ledger reports each of the broker's checks as a delivery.
type ledger struct{ producer command }

func (ledger) ExecuteLocalTransaction(m *primitive.Message) primitive.LocalTransactionState {
	decision, _ := intended.LoadAndDelete(m)
	return decisions[decision.(string)]
}

func (l ledger) CheckLocalTransaction(m *primitive.MessageExt) primitive.LocalTransactionState {
	emit("delivery", object{"consumer": l.producer.Name, "messages": incoming(m)})
	return decisions[l.producer.Decision]
}

func startTransactionalProducer(c command) (any, error) {
	p, err := rocketmq.NewTransactionProducer(ledger{c}, producerOptions(c, c.Group)...)
	if err != nil {
		return nil, err
	}
	running.Store(c.Name, p)
	return nil, p.Start()
}

func transact(c command) (any, error) {
	p, _ := running.Load(c.Name)
	message := c.Messages[0].message()
	intended.Store(message, c.Decision)
	result, err := p.(rocketmq.TransactionProducer).SendMessageInTransaction(context.Background(), message)
	if err != nil {
		return nil, err
	}
	return receipt(result.SendResult), nil
}
