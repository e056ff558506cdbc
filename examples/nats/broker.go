package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A broker is a NATS server inside this process, with a client of its own.
type broker struct {
	dir    string
	port   int
	server *server.Server
	client jetstream.JetStream
}

// startBroker starts a server with one stream. That is a work queue, so a message
// is gone for good once it is acknowledged.
func startBroker(ctx context.Context, dir string) (*broker, error) {
	b := &broker{dir: dir, port: server.RANDOM_PORT}
	if err := b.start(); err != nil {
		return nil, err
	}
	if _, err := b.client.CreateStream(ctx, jetstream.StreamConfig{
		Name: streamName, Subjects: []string{"events.>"}, Retention: jetstream.WorkQueuePolicy,
	}); err != nil {
		b.stop()
		return nil, err
	}
	return b, nil
}

func (b *broker) start() (err error) {
	options := &server.Options{Host: "127.0.0.1", Port: b.port, JetStream: true, StoreDir: b.dir, NoSigs: true}
	started, err := server.NewServer(options)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			started.Shutdown()
		}
	}()
	started.Start()
	if !started.ReadyForConnections(10 * time.Second) {
		return errors.New("the broker did not start")
	}
	b.server, b.port = started, started.Addr().(*net.TCPAddr).Port
	conn, err := nats.Connect(b.url(), nats.NoReconnect())
	if err != nil {
		return err
	}
	b.client, err = jetstream.New(conn)
	return err
}

func (b *broker) stop() {
	b.client.Conn().Close()
	b.server.Shutdown()
	b.server.WaitForShutdown()
}

func (b *broker) restart() error {
	b.stop()
	return b.start()
}

func (b *broker) url() string { return fmt.Sprint("nats://127.0.0.1:", b.port) }

// publish stores the messages numbered from up to but excluding to, and adds them
// to sent. Their sizes differ, so a loss and a duplicate seldom cancel out.
func (b *broker) publish(ctx context.Context, from, to int, sent totals) error {
	const subjects, window = 101, 500
	var unconfirmed []jetstream.PubAckFuture
	for n := from; n < to; n++ {
		m := message{fmt.Sprint("events.", n%subjects), make([]byte, n%509)}
		future, err := b.client.PublishAsync(m.subject, m.data)
		if err != nil {
			return err
		}
		sent.add(m)
		if unconfirmed = append(unconfirmed, future); len(unconfirmed) < window && n < to-1 {
			continue
		}
		for _, future := range unconfirmed {
			select {
			case <-future.Ok():
			case err := <-future.Err():
				return err
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		unconfirmed = nil
	}
	return nil
}

// awaitBacklog waits until the stream holds at most so many messages.
func (b *broker) awaitBacklog(ctx context.Context, messages int) error {
	for {
		stream, err := b.client.Stream(ctx, streamName)
		if err != nil || stream.CachedInfo().State.Msgs <= uint64(messages) {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}
