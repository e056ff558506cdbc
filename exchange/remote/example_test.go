package remote_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/pool"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// The two halves would run in two processes, over TCP or TLS.
func Example() {
	ctx := context.Background()
	producerEnd, consumerEnd := net.Pipe()
	name := remote.Name{Edge: "words", Producer: 0, Consumer: 0}

	go func() {
		budget, err := pool.NewGlobal(pool.DefaultConfig())
		check(err)
		conn, err := remote.Open(ctx, producerEnd, budget, remote.DefaultConfig())
		check(err)
		defer conn.Close()
		w, err := exchange.NewWriter(budget, 1, exchange.DefaultConfig())
		check(err)
		defer w.Close()

		check(conn.Offer(name, w.Channel(0)))
		check(w.Write(ctx, 0, []byte("mill")))
		check(w.Write(ctx, 0, []byte("wheel")))
		check(w.Finish())
		check(w.Wait(ctx)) // or Close could cut the stream short
	}()

	budget, err := pool.NewGlobal(pool.DefaultConfig())
	check(err)
	conn, err := remote.Open(ctx, consumerEnd, budget, remote.DefaultConfig())
	check(err)
	defer conn.Close()
	channel, err := conn.Request(name)
	check(err)
	gate, err := exchange.NewGate(budget, []*exchange.Channel{channel}, exchange.DefaultConfig())
	check(err)
	defer gate.Close()

	for record, err := range gate.Records(ctx) {
		check(err)
		fmt.Printf("%s\n", record)
	}
	// Output:
	// mill
	// wheel
}

// connect returns both ends of a connection.
func connect(budget *pool.Global) (producer, consumer *remote.Conn) {
	producerEnd, consumerEnd := net.Pipe()
	opened := make(chan *remote.Conn)
	for _, wire := range []net.Conn{producerEnd, consumerEnd} {
		go func() {
			conn, err := remote.Open(context.Background(), wire, budget, remote.DefaultConfig())
			check(err)
			opened <- conn
		}()
	}
	return <-opened, <-opened
}

// A restart keeps the connection, and counts Attempt up.
func ExampleName() {
	ctx := context.Background()
	budget, err := pool.NewGlobal(pool.DefaultConfig())
	check(err)
	producer, consumer := connect(budget)
	defer producer.Close()

	var writers []*exchange.Writer
	for attempt := range 2 {
		w, err := exchange.NewWriter(budget, 1, exchange.DefaultConfig())
		check(err)
		defer w.Close()
		check(producer.Offer(remote.Name{Edge: "words", Attempt: attempt}, w.Channel(0)))
		check(w.Write(ctx, 0, fmt.Append(nil, "from attempt ", attempt)))
		check(w.Finish())
		writers = append(writers, w)
	}

	channel, err := consumer.Request(remote.Name{Edge: "words", Attempt: 1})
	check(err)
	gate, err := exchange.NewGate(budget, []*exchange.Channel{channel}, exchange.DefaultConfig())
	check(err)
	defer gate.Close()
	for record, err := range gate.Records(ctx) {
		check(err)
		fmt.Printf("%s\n", record)
	}
	fmt.Println(errors.Is(writers[0].Wait(ctx), remote.ErrSuperseded))
	// Output:
	// from attempt 1
	// true
}

// A ConnError calls for a new connection. After an exchange.PeerError the old one still works.
func ExampleConnError() {
	budget, err := pool.NewGlobal(pool.DefaultConfig())
	check(err)
	producer, consumer := connect(budget)
	defer consumer.Close()
	channel, err := consumer.Request(remote.Name{Edge: "words"})
	check(err)
	gate, err := exchange.NewGate(budget, []*exchange.Channel{channel}, exchange.DefaultConfig())
	check(err)
	defer gate.Close()

	producer.Close()
	_, err = gate.Read(context.Background())
	if lost, ok := errors.AsType[*remote.ConnError](err); ok {
		fmt.Println("dial again:", lost.Err)
	}
	// Output: dial again: connection closed by the peer
}
