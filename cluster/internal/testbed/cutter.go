package testbed

import (
	"context"
	"net"
	"sync"
)

// A Cutter breaks the connections that were made through it. The zero value is ready.
type Cutter struct {
	mu      sync.Mutex
	conns   []net.Conn
	blocked bool
}

// Cut closes the connections that have been made so far.
func (c *Cutter) Cut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.conns {
		conn.Close()
	}
	c.conns = nil
}

// Block cuts the connections, and those that follow, until it is called with false.
func (c *Cutter) Block(blocked bool) {
	c.mu.Lock()
	c.blocked = blocked
	c.mu.Unlock()
	if blocked {
		c.Cut()
	}
}

// Dial makes a TCP connection.
func (c *Cutter) Dial(ctx context.Context, address string) (net.Conn, error) {
	return c.track(new(net.Dialer).DialContext(ctx, "tcp", address))
}

// Listener returns one whose connections are the cutter's.
func (c *Cutter) Listener(l net.Listener) net.Listener { return cutListener{l, c} }

type cutListener struct {
	net.Listener
	cutter *Cutter
}

func (l cutListener) Accept() (net.Conn, error) { return l.cutter.track(l.Listener.Accept()) }

func (c *Cutter) track(conn net.Conn, err error) (net.Conn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil && c.blocked {
		conn.Close()
	} else if err == nil {
		c.conns = append(c.conns, conn)
	}
	return conn, err
}
