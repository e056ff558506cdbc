package supervisor_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/failover/supervisor"
	"github.com/headrace/headrace/restart"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

const (
	ms  = time.Millisecond
	sec = time.Second
)

var (
	errBoom  = errors.New("boom")
	errOther = errors.New("other")
)

// brokenChannel is what a task sees when its neighbour fails or goes away.
type brokenChannel struct{ cause error }

func (e brokenChannel) Error() string { return fmt.Sprint("channel broken: ", e.cause) }
func (e brokenChannel) Unwrap() error { return e.cause }
func (brokenChannel) Secondary() bool { return true }

// action is what one attempt of a task does.
type action func(context.Context) error

// work returns err after d, unless it is cancelled first.
func work(d time.Duration, err error) action {
	return func(ctx context.Context) error {
		select {
		case <-time.After(d):
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// linger runs until it is cancelled, and returns err d later.
func linger(d time.Duration, err error) action {
	return func(ctx context.Context) error {
		<-ctx.Done()
		time.Sleep(d)
		return err
	}
}

// ignore returns err after d, cancelled or not.
func ignore(d time.Duration, err error) action {
	return func(context.Context) error {
		time.Sleep(d)
		return err
	}
}

func lost(edge failover.Edge, producer int) error {
	return &supervisor.LostError{Partition: failover.Partition{Edge: edge, Producer: producer}}
}

// script runs a job whose attempts do as they are told, and records what happened.
type script struct {
	failover.Builder
	t      *testing.T
	config supervisor.Config
	// does holds actions by task and attempt, such as "a0#1". The default is to work for 10 s.
	does map[string]action
	// at holds functions to call when the job has run for so long.
	at    map[time.Duration]func()
	setUp func(*supervisor.RegionAttempt) error

	job    *supervisor.Job
	began  time.Time
	took   time.Duration
	events []supervisor.Event

	mu      sync.Mutex
	running map[string]bool
	starts  map[string][]time.Duration
}

// scripted runs test on a fake clock, with three restarts of a second each to spend.
func scripted(t *testing.T, test func(*testing.T, *script)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &script{
			t: t, config: supervisor.DefaultConfig(), began: time.Now(),
			does: map[string]action{}, at: map[time.Duration]func(){},
			running: map[string]bool{}, starts: map[string][]time.Duration{},
		}
		s.config.Strategy = restart.FixedDelay{Attempts: 3, Delay: sec}
		s.config.OnEvent = func(e supervisor.Event) { s.events = append(s.events, e) }
		test(t, s)
	})
}

// pair adds operators a and b, joined all-to-all by edge 0.
func (s *script) pair(a, b int, exchange failover.Exchange) {
	s.Operator("a", a)
	s.Operator("b", b)
	s.Connect("a", "b", failover.AllToAll, exchange)
}

func (s *script) now() time.Duration { return time.Since(s.began) }

func (s *script) run() error { return s.runUntil(s.t.Context()) }

func (s *script) runUntil(ctx context.Context) error {
	graph, err := s.Build()
	require.NoError(s.t, err)
	tasks := supervisor.Tasks{}
	for t := range failover.Task(graph.NumTasks()) {
		operator, _ := graph.Locate(t)
		tasks[operator] = s.task
	}
	s.job, err = supervisor.New(graph, func(_ context.Context, r *supervisor.RegionAttempt) (supervisor.Tasks, error) {
		if s.setUp != nil {
			return tasks, s.setUp(r)
		}
		return tasks, nil
	}, s.config)
	require.NoError(s.t, err)
	for d, f := range s.at {
		time.AfterFunc(d, f)
	}
	err = s.job.Run(ctx)
	s.took = s.now()
	return err
}

func (s *script) task(ctx context.Context, attempt supervisor.Attempt) error {
	name := fmt.Sprint(attempt.Operator, attempt.Index)
	s.mu.Lock()
	assert.False(s.t, s.running[name], "%s runs twice at once", name)
	s.running[name] = true
	s.starts[name] = append(s.starts[name], s.now())
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.running[name] = false
	}()
	if do, told := s.does[fmt.Sprint(name, "#", attempt.Number)]; told {
		return do(context.WithValue(ctx, attemptKey{}, attempt))
	}
	return work(10*sec, nil)(ctx)
}

type attemptKey struct{}

// started checks when each attempt of the named tasks began.
func (s *script) started(names string, want ...time.Duration) {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	for name := range strings.FieldsSeq(names) {
		assert.Equal(s.t, want, s.starts[name], "starts of %s", name)
	}
}

func (s *script) restarts() int { return s.job.Stats().Restarts }

// failures returns the messages of the Failed events.
func (s *script) failures() (messages []string) {
	for _, e := range eventsOf[supervisor.Failed](s) {
		if e.Stale {
			messages = append(messages, "stale "+e.Err.Error())
		} else {
			messages = append(messages, e.Err.Error())
		}
	}
	return messages
}

func eventsOf[E supervisor.Event](s *script) (events []E) {
	for _, e := range s.events {
		if e, ok := e.(E); ok {
			events = append(events, e)
		}
	}
	return events
}
