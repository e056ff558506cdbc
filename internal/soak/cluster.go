package soak

import (
	"context"
	"net"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/pool"
)

// A Cluster is two hosts that run one job at a time. Their connection serves
// every attempt of every job, until it is cut.
type Cluster struct {
	// Budgets have the same segment size, and may be shared with other clusters.
	Budgets [2]*pool.Global
	// Dial returns both ends of a new connection.
	Dial func() (a, b net.Conn, err error)

	wires    [2]net.Conn
	conns    [2]*remote.Conn
	isUp     bool
	attempts int
}

// Pipe is a Cluster.Dial that works in a synctest bubble.
func Pipe() (a, b net.Conn, err error) {
	a, b = net.Pipe()
	return a, b, nil
}

// Close closes the connection.
func (c *Cluster) Close() {
	for _, conn := range c.conns {
		if conn != nil {
			conn.Close()
		}
	}
}

func (c *Cluster) beginAttempt(ctx context.Context) (err error) {
	c.attempts++
	if c.isUp {
		return nil
	}
	c.Close()
	if c.wires[0], c.wires[1], err = c.Dial(); err != nil {
		return err
	}
	config := remote.DefaultConfig()
	config.Timeout = time.Hour // or a keep-alive could end a stall
	var group errgroup.Group
	for host := range c.conns {
		group.Go(func() (err error) {
			c.conns[host], err = remote.Open(ctx, c.wires[host], c.Budgets[host], config)
			return err
		})
	}
	err = group.Wait()
	c.isUp = err == nil
	return err
}

// cut closes one host's end under the library's feet.
func (c *Cluster) cut(host int) {
	c.isUp = false
	c.wires[host].Close()
}

// carry returns the channel on which one task reads another.
func (c *Cluster) carry(from, to *task) (*exchange.Channel, error) {
	channel := from.out.Channel(to.index)
	if from.host == to.host {
		return channel, nil
	}
	name := remote.Name{Edge: strconv.Itoa(from.stage), Producer: from.index, Consumer: to.index, Attempt: c.attempts}
	if err := c.conns[from.host].Offer(name, channel); err != nil {
		return nil, err
	}
	return c.conns[to.host].Request(name)
}
