package main

import (
	"context"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func request(c command) (any, error) {
	p, _ := running.Load(c.Name)
	response, err := p.(rocketmq.Producer).Request(context.Background(), c.wait(), c.Messages[0].message())
	if err != nil {
		return nil, err
	}
	return string(response.Body), nil
}

// reply takes a message with the request's properties and the reply's body.
func reply(c command) (any, error) {
	p, _ := running.Load(c.Name)
	var asked primitive.MessageExt
	asked.WithProperties(c.Messages[0].Properties)
	response, err := consumer.CreateReplyMessage(&asked, nil)
	if err != nil {
		return nil, err
	}
	// CreateReplyMessage drops the body that it is given.
	response.Body = []byte(c.Messages[0].Body)
	_, err = p.(rocketmq.Producer).SendSync(context.Background(), response)
	return nil, err
}
