package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/headrace/headrace/cluster/internal/mailbox"
	"github.com/headrace/headrace/cluster/internal/mesh"
	"github.com/headrace/headrace/cluster/internal/registry"
	"github.com/headrace/headrace/internal/recovery"
)

// These end a life that has not failed.
var (
	errFinished = errors.New("the job has finished")
	errLeft     = errors.New("the worker has left")
)

// A life is all that a worker does under one lease. It serves each leader in turn, and
// may become the leader itself.
type life struct {
	*Worker
	session *registry.Session
	mesh    *mesh.Mesh
	leader  *leader
	orders  *mailbox.Box[letter[toWorker]]
}

func newLife(w *Worker, session *registry.Session) *life {
	l := &life{Worker: w, session: session, orders: mailbox.New[letter[toWorker]]()}
	l.mesh = mesh.New(session, mesh.Config{
		Identity: w.identity(), TLS: w.config.TLS, SegmentSize: w.budget.SegmentSize(), Remote: w.config.Remote, OnLink: l.onLink,
	})
	l.leader = newLeader(w, session, l.mesh)
	return l
}

// run returns why the life ended. The end of leaving asks for a hand-over.
func (l *life) run(leaving context.Context, accepted <-chan net.Conn) error {
	l.life.Store(l)
	defer l.life.Store(nil)
	ctx, end := context.WithCancelCause(l.session.Context())
	var work sync.WaitGroup
	work.Go(func() { end(l.mesh.Run(ctx, accepted)) })
	work.Go(func() { end(l.leader.run(ctx)) })
	work.Go(func() { end(l.awaitResult(ctx)) })
	err := l.follow(ctx, leaving)
	end(err)
	work.Wait()
	if own := l.leader.result; own != nil && l.resultIn(l.session.View()) != nil {
		return own
	}
	return err
}

func (l *life) onLink(link *mesh.Link) func([]byte) error {
	if link.Conn != nil {
		link.Conn.Serve(l.shelf.serve)
	}
	return func(encoded []byte) error {
		var m message
		if err := json.Unmarshal(encoded, &m); err != nil {
			return err
		}
		if m.Up != nil {
			l.leader.post(func() { l.leader.hear(link, m.Up) })
		}
		if m.Down != nil {
			l.orders.Put(letter[toWorker]{link, m.Down})
		}
		return nil
	}
}

// follow serves the oldest worker for as long as the link to it lasts, again and again.
func (l *life) follow(ctx, leaving context.Context) error {
	idle, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(leaving, func() { stop(errLeft) })()
	for idle.Err() == nil {
		link, err := l.mesh.Await(idle, l.session.View().Members[0].ID)
		if err != nil {
			continue
		}
		if err := newStint(l, link).run(leaving); err != nil {
			return err
		}
	}
	return context.Cause(idle)
}

// patience is how long the loss of a worker can take to be known.
func patience(session *registry.Session) time.Duration { return session.TTL() + time.Second }

// A result is how a run of the job ended. It is kept in etcd.
type result struct {
	Leader  string          `json:"leader"`
	Failure *recovery.Fault `json:"failure,omitzero"`
}

func (l *life) awaitResult(ctx context.Context) error {
	for {
		view := l.session.View()
		if err := l.resultIn(view); err != nil {
			return err
		}
		select {
		case <-view.Outdated.Done():
		case <-ctx.Done():
			return nil
		}
	}
}

// resultIn returns errFinished or the job's error, if this worker's run has ended. A
// result from before the worker was started is that of an earlier run.
func (w *Worker) resultIn(view registry.View) error {
	if view.ResultAt < w.since {
		return nil
	}
	return decodeResult(view.Result)
}

func decodeResult(encoded []byte) error {
	var r result
	if err := json.Unmarshal(encoded, &r); err != nil {
		return fmt.Errorf("reading the job's result: %w", err)
	}
	if r.Failure != nil {
		return fmt.Errorf("the job failed under leader %q: %w", r.Leader, r.Failure.Err)
	}
	return errFinished
}
