package main

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"net"
	"time"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/restart"
)

// A tally outlives connections. A cut stream is a prefix of whole records and
// then an error, so the number received is where to resume.
type tally struct {
	received uint64
	times    []uint8 // that each record was counted
}

func consume(ctx context.Context, budget *pool.Global, addr string, identity *tls.Config, records uint64) error {
	if _, _, err := net.SplitHostPort(addr); err != nil {
		return err
	}
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: connectTimeout}, Config: identity}
	t := tally{times: make([]uint8, records)}

	strategy := restart.DefaultExponential()
	strategy.Initial, strategy.Max, strategy.Attempts = 100*time.Millisecond, 5*time.Second, 30
	err := restart.Run(ctx, strategy, func(ctx context.Context) error {
		socket, err := dialer.DialContext(ctx, "tcp", addr)
		if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
			return restart.Permanent(fmt.Errorf("both halves need the same -certs: %w", err))
		} else if err != nil {
			return err
		}
		return t.receive(ctx, budget, socket)
	}, restart.OnRestart(func(e restart.Event) {
		log.Printf("%v; reconnecting in %v", e.Err, e.Delay.Round(time.Millisecond))
	}))
	if err != nil {
		return err
	}

	for n, times := range t.times {
		if times != 1 {
			return fmt.Errorf("record %d was counted %d times", n, times)
		}
	}
	log.Printf("each of %d records was counted exactly once", records)
	return nil
}

// receive counts what one connection delivers, and returns nil at the stream's true end.
func (t *tally) receive(ctx context.Context, budget *pool.Global, socket net.Conn) error {
	defer socket.Close()
	total := uint64(len(t.times))
	if err := binary.Write(socket, binary.BigEndian, span{t.received, total}); err != nil {
		return err
	}
	conn, err := remote.Open(ctx, socket, budget, remote.DefaultConfig())
	if err != nil {
		return err
	}
	defer conn.Close()

	channel, err := conn.Request(numbersChannel)
	if err != nil {
		return err
	}
	gate, err := exchange.NewGate(budget, []*exchange.Channel{channel}, exchange.DefaultConfig())
	if err != nil {
		return err
	}
	defer gate.Close()

	decode := func(record []byte) (uint64, error) {
		if len(record) != 8 || binary.BigEndian.Uint64(record) >= total {
			return 0, restart.Permanent(errors.New("got a record that was not asked for"))
		}
		return binary.BigEndian.Uint64(record), nil
	}
	for n, err := range exchange.NewDecoder(gate, decode).Values(ctx) {
		if err != nil {
			return fmt.Errorf("after %d records: %w", t.received, err)
		}
		t.times[n]++
		if t.received++; t.received%max(1, total/5) == 0 {
			log.Printf("counted %d of %d", t.received, total)
		}
	}
	return nil
}
