package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/headrace/headrace/failover"
)

// An Archive keeps one run's checkpoints in a store. Its methods are safe for
// concurrent use.
//
// It removes no file that a head names or may name, whether this run set that head
// or a later run does. So it is harmless even when it has been frozen and replaced.
type Archive struct {
	store   Store
	keep    int
	setting *semaphore.Weighted // one change of the head at a time

	mu   sync.Mutex
	head head
	// needs has the files of each kept checkpoint, and of any whose head may have
	// been set though that failed.
	needs map[uint64][]string
}

// OpenArchive takes a store over for a run of the graph, and clears what earlier
// runs left behind. It returns the latest checkpoint, or nil if none was ever
// complete. If that is damaged or does not fit, it fails and changes nothing.
func OpenArchive(ctx context.Context, store Store, graph *failover.Graph, config Config) (_ *Archive, latest *Checkpoint, _ error) {
	if err := errors.Join(checkGraph(graph), config.Validate()); err != nil {
		return nil, nil, err
	}
	h, listed, err := readHead(ctx, store)
	if err != nil {
		return nil, nil, err
	}
	a := &Archive{store: store, keep: config.Keep, setting: semaphore.NewWeighted(1), needs: map[uint64][]string{}}
	kept := []entry{}
	for i, e := range h.Checkpoints {
		c, err := readManifest(ctx, store, e, listed)
		switch {
		case errors.Is(err, ErrDamaged) && i > 0:
			continue
		case errors.Is(err, ErrDamaged) && len(h.Checkpoints) > 1:
			return nil, nil, fmt.Errorf("%w; checkpoint.Revert can go back to one of %v", err, h.ids()[1:])
		case err != nil:
			return nil, nil, err
		case i == 0:
			if _, err := c.fit(graph); err != nil {
				return nil, nil, err
			}
			latest = c
		}
		kept, a.needs[e.ID] = append(kept, e), filesOf(e, c)
	}
	// This makes a head durable that a killed run left unsynced, before anything is
	// committed for it. It also proves that no later run made the files that were listed.
	h.Checkpoints = kept
	if err := a.setHead(ctx, h); err != nil {
		return nil, nil, err
	}
	if err := a.removeUnneeded(ctx, slices.Collect(maps.Keys(listed))); err != nil {
		return nil, nil, err
	}
	return a, latest, nil
}

func filesOf(e entry, c *Checkpoint) []string {
	files := []string{e.Manifest.File}
	for blob := range c.blobs() {
		if blob.File != "" {
			files = append(files, blob.File)
		}
	}
	return files
}

// Revert makes an earlier checkpoint that is still kept the latest, for when the
// latest is damaged. No job may be running. Output that was committed since that
// checkpoint will be produced again.
func Revert(ctx context.Context, store Store, id uint64) error {
	h, listed, err := readHead(ctx, store)
	if err != nil {
		return err
	}
	i := slices.Index(h.ids(), id)
	if i < 0 {
		return fmt.Errorf("checkpoint %d is not kept, want one of %v", id, h.ids())
	}
	c, err := readManifest(ctx, store, h.Checkpoints[i], listed)
	if err != nil {
		return err
	}
	c.ID = h.Checkpoints[0].ID + 1 // barriers must not repeat the IDs of committed output
	copied, err := writeManifest(ctx, store, c)
	if err != nil {
		return err
	}
	h.Checkpoints = append([]entry{copied}, h.Checkpoints[i+1:]...)
	return writeHead(ctx, store, h)
}

// Attempts returns the highest attempt number that this run or an earlier one has reserved.
func (a *Archive) Attempts() int { return a.currentHead().Attempts }

// Reserve records durably that an attempt number is in use. Call it before the
// attempt starts. It costs nothing unless the number is the highest yet.
func (a *Archive) Reserve(ctx context.Context, attempt int) error {
	if attempt <= a.Attempts() {
		return nil
	}
	if err := a.setting.Acquire(ctx, 1); err != nil {
		return err
	}
	defer a.setting.Release(1)
	h := a.currentHead()
	if attempt <= h.Attempts {
		return nil
	}
	h.Attempts = attempt
	return a.setHead(ctx, h)
}

// Save makes a checkpoint the latest, durably. If it fails, a later run may still
// find the checkpoint complete.
func (a *Archive) Save(ctx context.Context, c *Checkpoint) error {
	saved, err := writeManifest(ctx, a.store, c)
	if err != nil {
		return err
	}
	if err := a.setting.Acquire(ctx, 1); err != nil {
		return err
	}
	defer a.setting.Release(1)
	h := a.currentHead()
	if len(h.Checkpoints) > 0 && c.ID <= h.Checkpoints[0].ID {
		return fmt.Errorf("checkpoint %d cannot follow %d", c.ID, h.Checkpoints[0].ID)
	}
	h.Attempts = max(h.Attempts, c.lastAttempt()+1) // so that the next restart need not wait for the store
	h.Checkpoints = append([]entry{saved}, h.Checkpoints...)
	a.mu.Lock()
	a.needs[c.ID] = append(a.needs[c.ID], filesOf(saved, c)...)
	a.mu.Unlock()
	return a.setHead(ctx, h)
}

func (a *Archive) currentHead() head {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.head
}

func (a *Archive) setHead(ctx context.Context, h head) error {
	h.Checkpoints = h.Checkpoints[:min(len(h.Checkpoints), a.keep)]
	if err := writeHead(ctx, a.store, h); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.head = h
	kept := h.ids()
	maps.DeleteFunc(a.needs, func(id uint64, _ []string) bool { return !slices.Contains(kept, id) })
	return nil
}

// Sweep removes the files that are behind the horizon and in no kept checkpoint:
// those of older and of failed ones, and late writes by attempts that are over.
func (a *Archive) Sweep(ctx context.Context, horizon *Horizon) error {
	names, err := a.store.List(ctx)
	if err != nil {
		return err
	}
	var latest uint64
	if h := a.currentHead(); len(h.Checkpoints) > 0 {
		latest = h.Checkpoints[0].ID
	}
	return a.removeUnneeded(ctx, slices.DeleteFunc(names, func(name string) bool {
		if id, ok := parseManifestName(name); ok {
			return id > latest
		}
		return !horizon.hasPassed(name)
	}))
}

func (a *Archive) removeUnneeded(ctx context.Context, names []string) error {
	needed := map[string]bool{}
	a.mu.Lock()
	for _, files := range a.needs {
		for _, name := range files {
			needed[name] = true
		}
	}
	a.mu.Unlock()

	var removals errgroup.Group
	removals.SetLimit(16) // a blob store takes a round trip for each
	for _, name := range names {
		if !needed[name] && ctx.Err() == nil {
			removals.Go(func() error { return a.store.Remove(ctx, name) })
		}
	}
	return errors.Join(removals.Wait(), context.Cause(ctx))
}
