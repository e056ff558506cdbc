package restart

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/headrace/headrace/internal/signal"
)

// ErrRunning is how [Group.Start] refuses a key whose function has not ended.
var ErrRunning = errors.New("already running")

var errGoexit = errors.New("runtime.Goexit was called")

// GroupConfig says how a [Group] restarts its functions. Start from
// [DefaultGroupConfig]. The hooks run on the goroutine of the key that they
// report, so those of different keys can run at once.
type GroupConfig[K comparable] struct {
	// Strategy gives each key attempts and a back-off of its own.
	Strategy Strategy
	// OnRestart is called before each wait for a restart. If it is nil, the restart
	// is logged to [slog.Default] as a warning.
	OnRestart func(key K, e Event)
	// OnGiveUp is called when a function has failed for good, with a [*GaveUpError]
	// or a [Permanent] failure. It may start the key again. If it is nil, the
	// failure is logged to [slog.Default] as an error.
	OnGiveUp func(key K, err error)
}

// DefaultGroupConfig restarts under [DefaultExponential], and logs.
func DefaultGroupConfig[K comparable]() GroupConfig[K] {
	return GroupConfig[K]{Strategy: DefaultExponential()}
}

// Validate reports every setting that is out of range.
func (c GroupConfig[K]) Validate() error { return validate(c.Strategy) }

// A Group runs functions that start and stop by key while the others run on, such
// as one for each partition of a topic. Each is restarted as by [Run], and one that
// gives up does not stop the rest. Its methods are safe for concurrent use.
type Group[K comparable] struct {
	ctx    context.Context
	config GroupConfig[K]

	mu         sync.Mutex
	members    map[K]*member // running, or ended with an error that Stop has not returned
	goroutines int
	idle       sync.Cond
}

type member struct {
	stop  context.CancelFunc
	ended chan struct{}
	// These are guarded by the group's mutex, and final once ended is closed.
	stats KeyStats
	err   error // for Stop or Wait
}

// KeyStats is a snapshot of one key of a [Group].
type KeyStats struct {
	// Attempt is the number of the latest attempt. The first is 1.
	Attempt int
	// Restarting is true from a failure until the next attempt.
	Restarting bool
	// GaveUp is true once the function has failed for good.
	GaveUp bool
	// Err is the latest failure, even if a later attempt is running well.
	Err error
}

// NewGroup returns an empty group. When ctx ends, all of its functions stop.
func NewGroup[K comparable](ctx context.Context, config GroupConfig[K]) (*Group[K], error) {
	if err := config.Validate(); err != nil {
		return nil, fmt.Errorf("restart: %w", err)
	}
	if config.OnRestart == nil {
		config.OnRestart = func(key K, e Event) { e.log(ctx, slog.With("key", key)) }
	}
	if config.OnGiveUp == nil {
		config.OnGiveUp = func(key K, err error) { slog.ErrorContext(ctx, "not restarting", "key", key, "error", err) }
	}
	g := &Group[K]{ctx: ctx, config: config, members: map[K]*member{}}
	g.idle.L = &g.mu
	return g, nil
}

// Start runs fn on a goroutine of its own, until it returns nil, gives up or is
// stopped. A key that has ended starts afresh, with no history of failures. Start
// fails with [ErrRunning] if the key has not, or if the group's context has ended.
func (g *Group[K]) Start(key K, fn func(context.Context) error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return keyError(key, stopped(g.ctx, nil))
	}
	if m := g.members[key]; m != nil && !signal.Poll(m.ended) {
		return keyError(key, ErrRunning)
	}
	ctx, stop := context.WithCancel(g.ctx)
	m := &member{stop: stop, ended: make(chan struct{}), stats: KeyStats{Attempt: 1}}
	g.members[key] = m
	g.goroutines++
	go g.run(ctx, key, m, fn)
	return nil
}

func (g *Group[K]) run(ctx context.Context, key K, m *member, fn func(context.Context) error) {
	defer g.leave()
	interrupted, err := false, errGoexit // unless retry returns
	defer func() {
		if gaveUp := g.end(ctx, key, m, interrupted, err); gaveUp {
			g.config.OnGiveUp(key, err)
		}
	}()
	interrupted, err = retry(ctx, g.config.Strategy, func(ctx context.Context) error {
		g.mu.Lock()
		m.stats.Attempt, m.stats.Restarting = Attempt(ctx), false
		g.mu.Unlock()
		return fn(ctx)
	}, func(e Event) {
		g.mu.Lock()
		m.stats.Restarting, m.stats.Err = true, e.Err
		g.mu.Unlock()
		g.config.OnRestart(key, e)
	})
}

// end keeps the member only if it has an error to tell.
func (g *Group[K]) end(ctx context.Context, key K, m *member, interrupted bool, err error) (gaveUp bool) {
	echo := interrupted && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx)))
	m.stop()
	g.mu.Lock()
	defer g.mu.Unlock()
	defer close(m.ended)
	// A stop in the back-off leaves a failure that has been reported already.
	if err == nil || echo || interrupted && m.stats.Restarting {
		delete(g.members, key)
		return false
	}
	m.err = keyError(key, err)
	m.stats.Restarting, m.stats.GaveUp, m.stats.Err = false, !interrupted, err
	return !interrupted
}

func (g *Group[K]) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.goroutines--; g.goroutines == 0 {
		g.idle.Broadcast()
	}
}

// Stop cancels the functions of the keys, all at once, waits until they have
// returned, and forgets them. Unknown keys are skipped. It returns the failures of
// those that had given up or that failed as they stopped. If ctx ends first, it
// also names those that still run; they cannot be started again until they return.
//
// A function cannot wait for itself: it stops its own key by returning.
func (g *Group[K]) Stop(ctx context.Context, keys ...K) error {
	members := make([]*member, len(keys))
	g.mu.Lock()
	for i, key := range keys {
		if members[i] = g.members[key]; members[i] != nil {
			members[i].stop()
		}
	}
	g.mu.Unlock()

	var failures []error
	for i, m := range members {
		if m == nil {
			continue
		}
		if !signal.Poll(m.ended) && signal.Wait(ctx, m.ended) != nil {
			failures = append(failures, keyError(keys[i], fmt.Errorf("still running: %w", stopped(ctx, nil))))
			continue
		}
		failures = append(failures, m.err)
		g.mu.Lock()
		if g.members[keys[i]] == m {
			delete(g.members, keys[i])
		}
		g.mu.Unlock()
	}
	return errors.Join(failures...)
}

// Wait waits until no function or hook is running. It returns the failures that
// [Group.Stop] would, for every key. To shut a group down, end its context and Wait.
func (g *Group[K]) Wait() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.goroutines > 0 {
		g.idle.Wait()
	}
	var failures []error
	for _, m := range g.members {
		failures = append(failures, m.err)
	}
	slices.SortFunc(failures, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	return errors.Join(failures...)
}

// Stats returns a snapshot of the keys that are running, and of those that have
// ended in failure and have not been stopped or started since.
func (g *Group[K]) Stats() map[K]KeyStats {
	g.mu.Lock()
	defer g.mu.Unlock()
	stats := make(map[K]KeyStats, len(g.members))
	for key, m := range g.members {
		stats[key] = m.stats
	}
	return stats
}

func keyError(key any, err error) error { return fmt.Errorf("key %v: %w", key, err) }
