// Package mesh keeps one authenticated connection between each pair of a job's
// workers. The younger of the two dials, and dials again when it breaks.
package mesh

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/headrace/headrace/cluster/internal/registry"
	"github.com/headrace/headrace/exchange/remote"
)

const (
	greetingLimit = 5 * time.Second
	// The pause between dials doubles from the first to the second.
	shortestPause, longestPause = 5 * time.Millisecond, 500 * time.Millisecond
)

// ErrGone is why the link to a worker ends that is no longer registered.
var ErrGone = errors.New("its lease in etcd has ended")

// Config is what a mesh needs besides its session.
type Config struct {
	Identity    Identity
	TLS         *tls.Config // nil for plain connections
	SegmentSize int
	Remote      remote.Config
	// OnLink is told of each new link before anyone else. The function that it returns
	// borrows each of the link's messages in turn, and an error from it breaks the link.
	OnLink func(*Link) func(message []byte) error
}

// A Mesh has the links of one session. Its methods are safe for concurrent use.
type Mesh struct {
	session *registry.Session
	config  Config
	work    sync.WaitGroup

	mu      sync.Mutex
	links   map[registry.ID]*Link
	changed chan struct{} // closed and replaced when a link is added
}

// New returns a mesh that has no links until it runs.
func New(session *registry.Session, config Config) *Mesh {
	return &Mesh{session: session, config: config, links: map[registry.ID]*Link{}, changed: make(chan struct{})}
}

// Run keeps the links up until ctx ends, or the leader refuses this worker for good.
// It takes the connections that the worker's listener accepts.
func (m *Mesh) Run(ctx context.Context, accepted <-chan net.Conn) error {
	defer m.work.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	m.work.Go(func() {
		for ctx.Err() == nil {
			self := newLink(ctx, m.session.Self())
			self.drain(m.add(self))
		}
	})
	var dialled registry.ID
	for {
		view := m.session.View()
		for _, member := range view.Members {
			if member.ID > dialled && member.ID < m.session.Self().ID {
				dialled = member.ID
				m.work.Go(func() {
					if err := m.keepDialling(ctx, member); err != nil {
						stop(err)
					}
				})
			}
		}
		select {
		case conn := <-accepted:
			m.work.Go(func() { m.admit(ctx, conn) })
		case <-view.Outdated.Done():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Reaches reports whether there is a link to a worker now.
func (m *Mesh) Reaches(id registry.ID) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.links[id] != nil && !m.links[id].Broken()
}

// Await returns a link to a worker that has not broken, once there is one. It fails
// with [ErrGone] if there never will be.
func (m *Mesh) Await(ctx context.Context, id registry.ID) (*Link, error) {
	for {
		m.mu.Lock()
		link, changed := m.links[id], m.changed
		m.mu.Unlock()
		view := m.session.View()
		switch {
		case view.Gone(id):
			return nil, ErrGone
		case link != nil && !link.Broken():
			return link, nil
		}
		select {
		case <-changed:
		case <-view.Outdated.Done():
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// whileMember returns a context that ends when a worker is no longer registered.
func (m *Mesh) whileMember(ctx context.Context, id registry.ID) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	m.work.Go(func() {
		for view := m.session.View(); !view.Gone(id); view = m.session.View() {
			select {
			case <-view.Outdated.Done():
			case <-ctx.Done():
				return
			}
		}
		cancel(ErrGone)
	})
	return ctx, cancel
}

func (m *Mesh) hello(to registry.ID) hello {
	return hello{m.config.Identity, m.config.SegmentSize, m.session.Self().ID, to}
}

// isHopeless is patient with a refusal that is not final, until it has outlasted a lease:
// an address can pass to a stranger when its worker dies.
func isHopeless(err error, lasting bool) bool {
	if refusal, ok := errors.AsType[*reply](err); ok {
		return refusal.Final || lasting && !refusal.Outdated
	}
	return lasting && errors.Is(err, ErrRefused)
}

// keepDialling returns an error only if the peer leads, and refuses this worker.
func (m *Mesh) keepDialling(ctx context.Context, peer registry.Member) error {
	ctx, cancel := m.whileMember(ctx, peer.ID)
	defer cancel(nil)
	var failing time.Time
	for pause, warned := time.Duration(0), false; ; pause = min(max(2*pause, shortestPause), longestPause) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil
		}
		began := time.Now()
		err := m.dial(ctx, peer)
		if err == nil || ctx.Err() != nil {
			if failing, warned = (time.Time{}), false; time.Since(began) > longestPause {
				pause = 0
			}
			continue
		}
		if failing.IsZero() {
			failing = began
		}
		lasting := time.Since(failing) > m.session.TTL()+time.Second
		if isHopeless(err, lasting) && m.session.View().Members[0].ID == peer.ID {
			return fmt.Errorf("joining worker %q at %s: %w", peer.Name, peer.Address, err)
		}
		if !warned && (lasting || errors.Is(err, ErrRefused)) {
			warned = true
			slog.WarnContext(ctx, "cannot connect to a worker", "worker", peer.Name, "address", peer.Address, "error", err)
		}
	}
}

// dial returns nil once a link has been made, and has broken.
func (m *Mesh) dial(ctx context.Context, peer registry.Member) error {
	raw, err := (&net.Dialer{Timeout: greetingLimit}).DialContext(ctx, "tcp", peer.Address)
	if err != nil {
		return err
	}
	link := newLink(ctx, peer)
	defer hangUpWith(link, raw)()
	conn, err := greet(ctx, raw, m.config.TLS, peer.Address, m.hello(peer.ID))
	if err != nil {
		return err
	}
	return m.serve(link, conn)
}

// hangUpWith closes a connection as soon as its link breaks, with no goodbye that a
// frozen peer could hold up. It also sets the time limit for greetings.
func hangUpWith(link *Link, raw net.Conn) (hangUp func()) {
	_ = raw.SetDeadline(time.Now().Add(greetingLimit)) // fails only if it has closed
	context.AfterFunc(link.ctx, func() { raw.Close() })
	return func() {
		link.Break(net.ErrClosed)
		raw.Close()
	}
}

func (m *Mesh) admit(ctx context.Context, raw net.Conn) {
	link := newLink(ctx, registry.Member{})
	defer hangUpWith(link, raw)()
	conn, err := authenticate(ctx, raw, m.config.TLS)
	if err == nil {
		if link.Peer, err = m.hear(ctx, conn); err == nil {
			err = writeGreeting(conn, reply{})
		} else if refusal, ok := errors.AsType[*reply](err); ok {
			_ = writeGreeting(conn, refusal) // a courtesy
		}
	}
	if err != nil {
		if ctx.Err() == nil && !errors.Is(err, io.EOF) { // a health check says nothing
			slog.WarnContext(ctx, "connection not admitted", "from", raw.RemoteAddr(), "error", err)
			// Closing with the peer's words unread would reset the connection, and lose ours.
			_, _ = io.CopyN(io.Discard, raw, maxGreeting)
		}
		return
	}
	registered, cancel := m.whileMember(link.ctx, link.Peer.ID)
	defer cancel(nil)
	context.AfterFunc(registered, func() { link.Break(context.Cause(registered)) })
	_ = m.serve(link, conn) // the peer will dial again
}

// hear returns the member that a hello is from. It may have registered so lately that
// the news is still on its way here.
func (m *Mesh) hear(ctx context.Context, conn net.Conn) (registry.Member, error) {
	var peer hello
	if err := readGreeting(conn, &peer); err != nil {
		return registry.Member{}, err
	}
	if refusal := m.hello(0).judge(peer); refusal != nil {
		return registry.Member{}, refusal
	}
	ctx, cancel := context.WithTimeout(ctx, greetingLimit)
	defer cancel()
	for {
		view := m.session.View()
		if member, ok := view.Find(peer.From); ok {
			return member, nil
		} else if view.Gone(peer.From) {
			return member, &reply{Refusal: "the joining worker is not registered in etcd", Outdated: true}
		}
		select {
		case <-view.Outdated.Done():
		case <-ctx.Done():
			return registry.Member{}, errors.New("no news of the joining worker has come from etcd")
		}
	}
}

func (m *Mesh) serve(link *Link, conn net.Conn) error {
	control, err := link.open(conn, m.config)
	defer link.release(control)
	if err != nil {
		link.Break(err)
		return err
	}
	link.carry(control, m.add(link))
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.links[link.Peer.ID] == link {
		delete(m.links, link.Peer.ID)
	}
	return nil
}

// add makes a link the pair's only one, and returns what receives its messages.
func (m *Mesh) add(link *Link) func([]byte) error {
	receive := m.config.OnLink(link)
	m.mu.Lock()
	defer m.mu.Unlock()
	if old := m.links[link.Peer.ID]; old != nil {
		old.Break(errors.New("the peer has dialled again"))
	}
	m.links[link.Peer.ID] = link
	close(m.changed)
	m.changed = make(chan struct{})
	return receive
}
