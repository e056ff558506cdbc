package main

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"log"
	"net"
	"time"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/pool"
)

// Both halves use this name. Each attempt has a connection of its own; where
// attempts share one, they must also set Name.Attempt.
var numbersChannel = remote.Name{Edge: "numbers"}

const connectTimeout = 5 * time.Second

// A span is what the consumer asks for, before it hands the connection to
// Headrace. The producer thus keeps no state, and loses none when it is killed.
type span struct{ From, To uint64 }

// produce serves one consumer at a time, until one has read its stream to the end.
func produce(ctx context.Context, budget *pool.Global, addr string, identity *tls.Config, rate uint64) error {
	listener, err := tls.Listen("tcp", addr, identity)
	if err != nil {
		return err
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	log.Println("listening on", listener.Addr())
	for {
		socket, err := listener.Accept()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			return err
		}
		if err := serve(ctx, budget, socket, rate); err != nil {
			log.Printf("dropped %v: %v", socket.RemoteAddr(), err)
			continue
		}
		log.Println("the consumer has read everything")
		return nil
	}
}

func serve(ctx context.Context, budget *pool.Global, socket net.Conn, rate uint64) error {
	defer socket.Close()
	var wanted span
	giveUp := time.AfterFunc(connectTimeout, func() { socket.Close() })
	err := binary.Read(socket, binary.BigEndian, &wanted)
	giveUp.Stop()
	if err != nil {
		return fmt.Errorf("reading its request: %w", err)
	}
	conn, err := remote.Open(ctx, socket, budget, remote.DefaultConfig())
	if err != nil {
		return err
	}
	defer conn.Close()

	writer, err := exchange.NewWriter(budget, 1, exchange.DefaultConfig())
	if err != nil {
		return err
	}
	defer writer.Close()
	if err := conn.Offer(numbersChannel, writer.Channel(0)); err != nil {
		return err
	}

	log.Println("sending from record", wanted.From)
	numbers := exchange.NewEncoder(writer, binary.BigEndian.AppendUint64)
	for n := wanted.From; n < wanted.To; n++ {
		if err := numbers.Write(ctx, 0, n); err != nil {
			return err
		}
		if err := pace(ctx, n, rate); err != nil {
			return err
		}
	}
	if err := writer.Finish(); err != nil {
		return err
	}
	return writer.Wait(ctx) // closing the connection sooner would cut the stream
}

// pace sleeps about a hundred times a second, to keep under rate.
func pace(ctx context.Context, n, rate uint64) error {
	if burst := max(1, rate/100); rate > 0 && n%burst == 0 {
		time.Sleep(time.Duration(float64(burst) / float64(rate) * float64(time.Second)))
		return context.Cause(ctx)
	}
	return nil
}
