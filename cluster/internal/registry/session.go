// Package registry keeps in etcd who works on a job, who leads, and the few values
// that only the leader may write.
//
// A worker's candidacy in etcd's election is also its registration. So there is one
// key for each worker, under its lease, and the oldest key is the leader's.
package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// ErrExpired ends a session that the others have given up for dead.
var ErrExpired = errors.New("the worker's lease in etcd has ended")

// The names under a job's prefix. One range holds the two that are watched, and not
// those that change with every checkpoint.
const (
	Head    = "head"
	History = "history"
	Result  = "result"
	workers = "workers"
)

const (
	// requestLimit is when a request is given up and made again, perhaps to another server.
	requestLimit = 5 * time.Second
	retryPause   = 50 * time.Millisecond
)

// A Session is one life of a worker, from its registration to the end of its lease.
//
// It ends only when etcd says so, or on Close. While etcd cannot be reached it goes
// on: a restarted etcd renews every lease, and no write depends on a worker's own
// belief that it is alive.
type Session struct {
	client  *clientv3.Client
	prefix  string
	lease   clientv3.LeaseID
	ttl     time.Duration
	key     string
	self    Member
	elected chan struct{}

	ctx  context.Context
	end  context.CancelCauseFunc
	work sync.WaitGroup

	mu   sync.Mutex
	view View
}

// Join registers a worker under a job's prefix, and enters it in the election. It
// waits for etcd until ctx ends. The session outlives ctx.
func Join(ctx context.Context, client *clientv3.Client, prefix string, ttl time.Duration, self Member) (*Session, error) {
	s := &Session{client: client, prefix: prefix, ttl: ttl, elected: make(chan struct{})}
	s.view.Outdated, s.view.outdate = context.WithCancel(context.Background())
	s.ctx, s.end = context.WithCancelCause(context.WithoutCancel(ctx))
	err := s.retry(ctx, "getting a lease", requestLimit, func(ctx context.Context) error {
		granted, err := client.Grant(ctx, int64(ttl/time.Second))
		if err == nil {
			s.lease, s.ttl = granted.ID, time.Duration(granted.TTL)*time.Second
		}
		return err
	})
	if err != nil {
		s.end(err)
		return nil, err
	}
	if s.ttl != ttl {
		slog.WarnContext(ctx, "etcd grants no lease that short", "asked", ttl, "granted", s.ttl)
	}
	s.key = fmt.Sprintf("%s%s/%x", prefix, workers, s.lease)
	s.work.Go(func() { s.end(s.keepAlive()) })
	s.work.Go(func() { s.end(s.watch()) })
	s.work.Go(func() {
		if err := s.campaign(self); err != nil {
			s.end(err)
		}
	})
	for {
		view := s.View()
		if view.registered {
			return s, nil
		}
		select {
		case <-view.Outdated.Done():
			continue
		case <-s.ctx.Done():
			err = context.Cause(s.ctx)
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
		s.Close()
		return nil, err
	}
}

// Self returns the worker's own entry.
func (s *Session) Self() Member { return s.self }

// TTL returns the length of the lease, which etcd may have raised.
func (s *Session) TTL() time.Duration { return s.ttl }

// Context ends with the session.
func (s *Session) Context() context.Context { return s.ctx }

// Elected is closed when no older worker is left. This one's lease may have ended too,
// which its first write will show.
func (s *Session) Elected() <-chan struct{} { return s.elected }

// Close ends the session, and gives the lease back if etcd answers soon.
func (s *Session) Close() {
	s.end(context.Canceled)
	s.work.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_, _ = s.client.Revoke(ctx, s.lease) // or else it expires
}

// keepAlive does not use the client's own loop, which gives a lease up when etcd is silent.
func (s *Session) keepAlive() error {
	for {
		if err := pause(s.ctx, s.ttl/5); err != nil {
			return err
		}
		err := s.retry(s.ctx, "renewing the lease", s.ttl/3, func(ctx context.Context) error {
			_, err := s.client.KeepAliveOnce(ctx, s.lease)
			if err != nil {
				// gRPC would soon wait longer between dials than a lease lasts.
				if conn := s.client.ActiveConnection(); conn != nil {
					conn.ResetConnectBackoff()
				}
			}
			return err
		})
		if err != nil {
			return err
		}
	}
}

func (s *Session) campaign(self Member) error {
	// A cancelled campaign resigns under its client's context, and would wait for etcd.
	bounded := clientv3.NewCtxClient(s.ctx)
	bounded.KV, bounded.Lease, bounded.Watcher = s.client.KV, s.client.Lease, s.client.Watcher
	session, err := concurrency.NewSession(bounded, concurrency.WithLease(s.lease))
	if err != nil {
		return err
	}
	session.Orphan()
	entry, _ := json.Marshal(self) // of strings
	election := concurrency.NewElection(session, s.prefix+workers)
	for {
		err := election.Campaign(clientv3.WithRequireLeader(s.ctx), string(entry))
		if err == nil {
			close(s.elected)
			return nil
		}
		if err := s.afterFailure(s.ctx, "registering", err); err != nil {
			return err
		}
	}
}

// retry repeats a request until it succeeds, cannot succeed, or ctx ends. Each try has a limit.
func (s *Session) retry(ctx context.Context, what string, limit time.Duration, request func(context.Context) error) error {
	began, warned := time.Now(), false
	for {
		try, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), limit)
		err := request(try)
		cancel()
		if err == nil {
			return nil
		}
		if err := s.afterFailure(ctx, what, err); err != nil {
			return err
		}
		if !warned && time.Since(began) > s.ttl/2 {
			warned = true
			slog.WarnContext(ctx, "waiting for etcd", "for", what, "error", err)
		}
	}
}

// afterFailure returns nil when it is time to try again.
func (s *Session) afterFailure(ctx context.Context, what string, err error) error {
	refusal, _ := errors.AsType[rpctypes.EtcdError](err)
	switch {
	case errors.Is(err, rpctypes.ErrLeaseNotFound), errors.Is(err, ErrExpired):
		s.end(ErrExpired)
		return ErrExpired
	case refusal.Code() == codes.InvalidArgument, refusal.Code() == codes.PermissionDenied,
		status.Code(err) == codes.ResourceExhausted: // gRPC's limit on a message, as opposed to a full etcd
		return fmt.Errorf("%s: %w", what, err)
	case s.client.Ctx().Err() != nil:
		return fmt.Errorf("%s: the etcd client has been closed", what)
	}
	return pause(ctx, retryPause)
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
