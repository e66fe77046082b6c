// Command driver runs rocketmq-client-go on the harness's orders.
// The harness's driver.py describes the protocol.
package main

import (
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

type command struct {
	ID        int64
	Op        string
	Name      string
	Namesrv   string
	Group     string
	Instance  string
	Namespace string
	Trace     bool

	Compress bool
	Mode     string
	Messages []outgoing

	Topic             string
	Expression        string
	Position          string
	Timestamp         string
	Broadcast         bool
	BatchSize         int
	Failures          int
	MaxReconsumeTimes *int32
	SQL               bool
	Ordered           bool

	Queues     []int
	WaitMillis int64

	Decision string
}

func (c command) nameServers() []string {
	return strings.Split(c.Namesrv, ";")
}

func (c command) traceConfig() *primitive.TraceConfig {
	return &primitive.TraceConfig{Access: primitive.Local, NamesrvAddrs: c.nameServers()}
}

func (c command) wait() time.Duration {
	return time.Duration(c.WaitMillis) * time.Millisecond
}

func queue(topic string, id int) *primitive.MessageQueue {
	return &primitive.MessageQueue{Topic: topic, BrokerName: "broker-a", QueueId: id}
}

type object = map[string]any

type stoppable interface{ Shutdown() error }

var (
	// running holds the producers and consumers by name.
	running    sync.Map
	eventsLock sync.Mutex
	operations = map[string]func(command) (any, error){
		"producer": startProducer,
		"send":     send,
		"consumer": startConsumer,
		"stop":     stop,

		"transactionalProducer": startTransactionalProducer,
		"transact":              transact,

		"liteConsumer": startLiteConsumer,
		"poll":         poll,
		"commit":       commit,

		"request": request,
		"reply":   reply,
	}
)

func emit(kind string, value object) {
	eventsLock.Lock()
	defer eventsLock.Unlock()
	if err := json.NewEncoder(os.Stdout).Encode(object{kind: value}); err != nil {
		log.Fatal(err)
	}
}

func stop(c command) (any, error) {
	client, _ := running.LoadAndDelete(c.Name)
	return nil, client.(stoppable).Shutdown()
}

func answer(c command) {
	if result, err := operations[c.Op](c); err != nil {
		emit("reply", object{"id": c.ID, "error": err.Error()})
	} else {
		emit("reply", object{"id": c.ID, "result": result})
	}
}

func main() {
	input := json.NewDecoder(os.Stdin)
	for {
		var c command
		if err := input.Decode(&c); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			log.Fatal(err)
		}
		go answer(c)
	}
	for _, client := range running.Range {
		if err := client.(stoppable).Shutdown(); err != nil {
			log.Fatal(err)
		}
	}
}
