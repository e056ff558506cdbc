package mesh

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/atomic"

	"github.com/headrace/headrace/cluster/internal/registry"
	"github.com/headrace/headrace/cluster/internal/testbed"
	"github.com/headrace/headrace/exchange/remote"
)

type node struct {
	*Mesh
	id       registry.ID
	address  string
	received chan string
	accepts  atomic.Int32
	ended    chan error
}

func start(t *testing.T, client *clientv3.Client, edits ...func(*Config)) *node {
	listener := testbed.Listen(t)
	n := &node{address: listener.Addr().String(), received: make(chan string, 16), ended: make(chan error, 1)}
	session, err := registry.Join(t.Context(), client, "job/", 2*time.Second, registry.Member{Name: "w", Address: n.address})
	require.NoError(t, err)
	t.Cleanup(session.Close)
	config := Config{
		Identity: Identity{1, "job", "v1", "a -> b"}, SegmentSize: 32 << 10, Remote: remote.DefaultConfig(),
		OnLink: func(*Link) func([]byte) error {
			return func(message []byte) error { n.received <- string(message); return nil }
		},
	}
	for _, edit := range edits {
		edit(&config)
	}
	n.Mesh, n.id = New(session, config), session.Self().ID
	accepted := make(chan net.Conn, 64)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			n.accepts.Inc()
			accepted <- conn
		}
	}()
	go func() { n.ended <- n.Run(t.Context(), accepted); close(n.ended) }()
	t.Cleanup(func() { t.Log(<-n.ended) })
	return n
}

func with(settings *tls.Config) func(*Config) { return func(c *Config) { c.TLS = settings } }

func (n *node) linkTo(t *testing.T, peer *node) *Link {
	link, err := n.Await(t.Context(), peer.id)
	require.NoError(t, err)
	return link
}

func TestEachPairHasOneConnectionThatIsDialledAgain(t *testing.T) {
	t.Parallel()
	client, secure := testbed.StartEtcd(t).Client(), with(testbed.NewKey(t).TLS())
	nodes := []*node{start(t, client, secure), start(t, client, secure), start(t, client, secure)}
	for _, from := range nodes {
		for _, to := range nodes {
			from.linkTo(t, to).Send(from.id)
			require.Equal(t, strconv.Itoa(int(from.id)), <-to.received)
		}
	}
	require.Equal(t, []int32{2, 1, 0}, []int32{nodes[0].accepts.Load(), nodes[1].accepts.Load(), nodes[2].accepts.Load()})

	far := nodes[1].linkTo(t, nodes[0])
	nodes[0].linkTo(t, nodes[1]).Break(errors.New("cut"))
	<-far.Context().Done()
	nodes[1].linkTo(t, nodes[0]).Send("again")
	require.Equal(t, `"again"`, <-nodes[0].received)
	require.EqualValues(t, 3, nodes[0].accepts.Load())
}

func TestLinkEndsWithItsWorkersLease(t *testing.T) {
	t.Parallel()
	client := testbed.StartEtcd(t).Client()
	a, b, c := start(t, client), start(t, client), start(t, client)
	accepted, dialled := a.linkTo(t, b), c.linkTo(t, b)
	b.session.Close() // its mesh goes on, as that of a frozen worker would
	<-accepted.Context().Done()
	<-dialled.Context().Done()
	for _, n := range []*node{a, c} {
		_, err := n.Await(t.Context(), b.id)
		require.ErrorIs(t, err, ErrGone)
	}
	require.ErrorContains(t, b.dial(t.Context(), a.session.Self()), "not registered")
}

func TestStrangerIsRefusedWithTheReason(t *testing.T) {
	t.Parallel()
	trusted, other := testbed.NewKey(t).TLS(), testbed.NewKey(t).TLS()
	other.RootCAs = trusted.RootCAs
	lax := trusted.Clone()
	lax.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { return trusted, nil }
	for name, c := range map[string]struct {
		running *tls.Config
		joining func(*Config)
		want    string
	}{
		"job":            {trusted, func(c *Config) { c.Identity.Job = "other" }, `has the job "other", and the running one has "job"`},
		"version":        {trusted, func(c *Config) { c.Identity.Version = "v2" }, `has the version "v2", and the running one has "v1"`},
		"protocol":       {trusted, func(c *Config) { c.Identity.Protocol = 2 }, "cluster protocol 2, and the running one has 1"},
		"graph":          {trusted, func(c *Config) { c.Identity.Graph = "a -> c" }, `the graph "a -> c"`},
		"segment size":   {trusted, func(c *Config) { c.SegmentSize = 64 }, "segment size 64"},
		"plain":          {trusted, with(nil), "requires TLS"},
		"plain leader":   {nil, with(trusted), "does not use TLS"},
		"unknown server": {trusted, with(testbed.NewKey(t).TLS()), "unknown authority"},
		"unknown client": {trusted, with(other), "certificate"},
		"no certificate": {trusted, with(&tls.Config{RootCAs: trusted.RootCAs}), "certificate required"},
		"lax callback":   {lax, with(&tls.Config{RootCAs: trusted.RootCAs}), "no certificate that was verified"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client := testbed.StartEtcd(t).Client()
			leader := start(t, client, with(c.running))
			stranger := start(t, client, with(trusted), c.joining)
			err := stranger.dial(t.Context(), leader.session.Self())
			require.ErrorIs(t, err, ErrRefused)
			require.ErrorContains(t, err, c.want)
			if name == "version" || name == "plain" { // at once, and after a lease
				require.ErrorContains(t, <-stranger.ended, c.want)
			}
		})
	}
}

func TestMessagesHaveLimits(t *testing.T) {
	t.Parallel()
	client := testbed.StartEtcd(t).Client()
	a, b := start(t, client), start(t, client)
	link := b.linkTo(t, a)
	link.Send(strings.Repeat("x", MaxMessage-2))
	require.Len(t, <-a.received, MaxMessage)
	link.Send(strings.Repeat("x", MaxMessage-1))
	require.ErrorContains(t, context.Cause(link.Context()), "the limit is")

	conn, err := net.Dial("tcp", a.address)
	require.NoError(t, err)
	defer conn.Close()
	_, err = conn.Write(binary.LittleEndian.AppendUint32(magic[:], maxGreeting+1))
	require.NoError(t, err)
	var answer reply
	require.NoError(t, readGreeting(conn, &answer))
	require.Contains(t, answer.Refusal, "the limit is")
}
