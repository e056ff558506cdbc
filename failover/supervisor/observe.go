package supervisor

import (
	"log/slog"

	"github.com/headrace/headrace/internal/recovery"
)

// Event is what [Config.OnEvent] is told: one of the six types below.
type Event = recovery.Event

type (
	// RegionStarted says that the Attempt of a Region is about to be set up.
	RegionStarted = recovery.RegionStarted
	// RegionFinished says that the Attempt of a Region has succeeded and been torn
	// down. The region can still restart, if its output is lost or its input made anew.
	RegionFinished = recovery.RegionFinished
	// Failed reports a failure. Its Err is an [*AttemptError], unless it was reported
	// from outside. It is Stale, and costs no restart, if the attempt had been cancelled.
	Failed = recovery.Failed
	// PartitionLost says that a Partition which had been written was reported as lost.
	PartitionLost = recovery.PartitionLost
	// RestartPlanned says that the regions of a Plan have been cancelled for a Cause,
	// and start again after a Delay. It is Merged if it cost no attempt.
	RestartPlanned = recovery.RestartPlanned
	// RegionStuck says that the Attempt of a Region has outlasted [Config.Grace], and
	// gives the Names of what still runs.
	RegionStuck = recovery.RegionStuck
)

// Log returns a hook for [Config.OnEvent] that writes to logger: stuck tasks as
// errors, failures and losses as warnings, restarts as information, and the rest,
// with each region's reason to restart, at the debug level.
func Log(logger *slog.Logger) func(Event) {
	return func(e Event) { recovery.Log(logger, e) }
}

type (
	// Stats is a snapshot of a job: the Restarts that the strategy has granted, and
	// its Regions by number. Its counts and durations never decrease.
	Stats = recovery.Stats
	// RegionStats has a region's State, its Restarts for any reason, and its Downtime.
	RegionStats = recovery.RegionStats
	// State is where a region stands.
	State = recovery.State
)

const (
	// Waiting is for the job to run, or for the region's inputs.
	Waiting = recovery.Waiting
	// Running lasts from the start of the set-up to the end of the tear-down.
	Running = recovery.Running
	// Restarting is waiting for the back-off to pass and for tasks to stop.
	Restarting = recovery.Restarting
	// Finished means that the last attempt succeeded.
	Finished = recovery.Finished
	// Stopped means that the job ended before the region finished.
	Stopped = recovery.Stopped
)
