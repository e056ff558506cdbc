package main

import (
	"context"
	"io"
	"net"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/pool"
)

// An edge joins every source to every sink.
type edge struct {
	writers []*exchange.Writer
	gates   []*exchange.Gate
	opened  []io.Closer
}

func (e *edge) close() {
	for _, c := range slices.Backward(e.opened) {
		c.Close()
	}
}

// connect returns an edge to close even if it fails. Remote tasks each have a
// budget, and each pair a connection, as if all were processes of their own.
func connect(ctx context.Context, config exchange.Config, overTCP bool) (*edge, error) {
	e := new(edge)
	var budgets [2 * parallelism]*pool.Global
	for i := range budgets {
		if budgets[i] = budgets[0]; i == 0 || overTCP {
			budget, err := pool.NewGlobal(pool.DefaultConfig())
			if err != nil {
				return e, err
			}
			budgets[i], e.opened = budget, append(e.opened, budget)
		}
	}
	for _, budget := range budgets[:parallelism] {
		w, err := exchange.NewWriter(budget, parallelism, config)
		if err != nil {
			return e, err
		}
		e.writers, e.opened = append(e.writers, w), append(e.opened, w)
	}
	for sink, budget := range budgets[parallelism:] {
		channels := make([]*exchange.Channel, parallelism)
		for source, w := range e.writers {
			var err error
			if channels[source] = w.Channel(sink); overTCP {
				if channels[source], err = e.carry(ctx, channels[source], budgets[source], budget); err != nil {
					return e, err
				}
			}
		}
		g, err := exchange.NewGate(budget, channels, config)
		if err != nil {
			return e, err
		}
		e.gates, e.opened = append(e.gates, g), append(e.opened, g)
	}
	return e, nil
}

// carry takes a channel over a new connection, and returns its far end.
func (e *edge) carry(ctx context.Context, channel *exchange.Channel, from, to *pool.Global) (*exchange.Channel, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	dialled, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return nil, err
	}
	e.opened = append(e.opened, dialled)
	accepted, err := listener.Accept()
	if err != nil {
		return nil, err
	}
	e.opened = append(e.opened, accepted)

	var sender, receiver *remote.Conn
	var ends errgroup.Group
	ends.Go(func() (err error) { sender, err = remote.Open(ctx, dialled, from, remote.DefaultConfig()); return err })
	ends.Go(func() (err error) { receiver, err = remote.Open(ctx, accepted, to, remote.DefaultConfig()); return err })
	if err := ends.Wait(); err != nil {
		return nil, err
	}
	e.opened = append(e.opened, sender, receiver)
	name := remote.Name{Edge: "rebalance"}
	if err := sender.Offer(name, channel); err != nil {
		return nil, err
	}
	return receiver.Request(name)
}
