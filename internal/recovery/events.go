package recovery

import (
	"context"
	"log/slog"
	"time"

	"github.com/headrace/headrace/failover"
)

// Event is what a user's hook is told: a [RegionStarted], [RegionFinished], [Failed],
// [PartitionLost], [RestartPlanned], [RegionStuck] or [RegionUnplaced].
type Event interface{ log(*slog.Logger) }

// RegionStarted says that an attempt of a region is about to be set up.
type RegionStarted struct {
	Region  failover.Region
	Attempt int
}

// RegionFinished says that an attempt has succeeded and been torn down. The
// region can still restart, if its output is lost or its input made anew.
type RegionFinished struct {
	Region  failover.Region
	Attempt int
}

// Failed reports a failure. There is none for an error that only echoes a
// cancellation, or a secondary one whose root cause was found.
type Failed struct {
	// Err is an [*AttemptError], unless the failure was reported from outside.
	Err error
	// Stale is true if the attempt had been cancelled already. Such a failure
	// costs no restart.
	Stale bool
}

// PartitionLost says that a partition which had been written, wholly or in
// part, was reported as lost.
type PartitionLost struct {
	Partition failover.Partition
}

// RestartPlanned says that the plan's regions have been cancelled. Failures
// that reach the supervisor together share one plan.
type RestartPlanned struct {
	// Cause is the first of the failures.
	Cause error
	Plan  failover.Plan
	// Delay is what is left of the back-off; of the shortest, if there are several.
	Delay time.Duration
	// Merged is true if the restart cost no attempt, as when the failures joined a pending one.
	Merged bool
}

// RegionStuck says that an attempt has outlasted the grace period.
type RegionStuck struct {
	Region  failover.Region
	Attempt int
	// Names are as in [StuckError].
	Names []string
}

// RegionUnplaced says that a region has its inputs, and waits for workers.
type RegionUnplaced struct {
	Region failover.Region
	// Err says what is lacking.
	Err error
}

// Log writes an event to a logger.
func Log(to *slog.Logger, e Event) { e.log(to) }

func (e RegionUnplaced) log(to *slog.Logger) {
	to.Warn("region waits for workers", "region", e.Region, "lacking", e.Err)
}

func (e RegionStarted) log(to *slog.Logger) {
	to.Debug("region started", "region", e.Region, "attempt", e.Attempt)
}

func (e RegionFinished) log(to *slog.Logger) {
	to.Debug("region finished", "region", e.Region, "attempt", e.Attempt)
}

func (e Failed) log(to *slog.Logger) {
	to.Warn("failure", "error", e.Err, "stale", e.Stale)
}

func (e PartitionLost) log(to *slog.Logger) {
	to.Warn("partition lost", "edge", e.Partition.Edge, "producer", e.Partition.Producer)
}

func (e RestartPlanned) log(to *slog.Logger) {
	to.Info("restart planned", "tasks", len(e.Plan.Tasks()), "delay", e.Delay, "merged", e.Merged)
	if to.Enabled(context.Background(), slog.LevelDebug) {
		for region, reason := range e.Plan.Reasons() {
			to.Debug("region restarts", "region", region, "reason", reason.String())
		}
	}
}

func (e RegionStuck) log(to *slog.Logger) {
	to.Error("region ignores cancellation", "region", e.Region, "attempt", e.Attempt, "running", abridge(e.Names))
}
