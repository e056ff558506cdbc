package recovery

import (
	"time"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/restart"
)

// Worker identifies one life of a process that runs parts. A process that comes
// back after it was lost is another worker.
type Worker int64

// Config is what a machine decides by. The first five fields are those of
// supervisor.Config, which explains and validates them.
type Config struct {
	Strategy        restart.Strategy
	Planner         failover.Planner
	BudgetPerRegion bool
	Grace           time.Duration
	CauseWait       time.Duration

	// Place chooses a worker for each task of a region that is about to start, in
	// the order of [failover.Graph.Tasks], and gives up the slice. It must choose
	// none that is lost or leaving, and may call [Machine.Where].
	//
	// An error says what is lacking. The region then waits, at no cost, and is offered
	// again once the workers have changed or a part has ended. A permanent error ends
	// the job. If Place is nil, worker 0 runs everything.
	Place func(failover.Region) ([]Worker, error)
	// OnlyTrouble leaves out the events [RegionStarted] and [RegionFinished].
	OnlyTrouble bool
	// History is what an earlier machine for the same job last saved.
	History History
}
