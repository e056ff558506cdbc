package dataflow

import (
	"context"
	"fmt"
	"slices"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/flow"
	"github.com/headrace/headrace/internal/signal"
)

// stop ends the job, cleanly if ctx leaves the time.
func (d *driver) stop(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(d.ctx, cancel)()
	err := d.commitLastCheckpoint(ctx)
	if err == nil {
		if d.stopUnlessFinishing() {
			return
		}
		<-ctx.Done()
		err = context.Cause(ctx)
	}
	d.cancel(ending{fmt.Errorf("dataflow: the job was ended before its last checkpoint was committed: %w", err)})
}

// stopUnlessFinishing spares a batch job that has only its commits left, or a part of its output would stay hidden.
func (d *driver) stopUnlessFinishing() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.finishing {
		d.cancel(ending{ErrStopped})
	}
	return !d.finishing
}

// commitLastCheckpoint tries again whenever a region restarts meanwhile.
func (d *driver) commitLastCheckpoint(ctx context.Context) error {
	for {
		d.mu.Lock()
		works, change := slices.Clone(d.begun), d.change
		d.mu.Unlock()
		if err := d.coordinator.Stop(ctx); err != nil {
			return err
		}
		settled := true
		for region, w := range works {
			settled = settled && (d.batch[region] || w != nil && w.Settle(ctx) == nil)
		}
		if settled && !signal.Poll(change) {
			return nil
		}
		if err := signal.Wait(ctx, change); err != nil {
			return err
		}
	}
}

func (d *driver) noteBegun(region failover.Region, w flow.Work) {
	if d.batch[region] {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	close(d.change)
	d.begun[region], d.change = w, make(chan struct{})
}
