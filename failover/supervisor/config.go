package supervisor

import (
	"errors"
	"time"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/invalid"
	"github.com/headrace/headrace/restart"
)

// Config says how a job recovers. Start from [DefaultConfig].
type Config struct {
	// Strategy decides whether and when to restart. Whichever it is, failures
	// that come while a restart is pending join it and cost no further attempt.
	Strategy restart.Strategy
	// Planner decides what to restart.
	Planner failover.Planner
	// BudgetPerRegion gives each region its own attempts and back-off, and
	// failures reported from outside theirs. Otherwise the job has one budget.
	BudgetPerRegion bool
	// Grace is how long a cancelled region may take to stop and be torn down
	// before the job ends with a [*StuckError]. It must be positive.
	Grace time.Duration
	// CauseWait is the longest that a secondary error waits for its root cause.
	// Nothing is cancelled meanwhile, because the errors that cancellation
	// provokes could be taken for that cause.
	CauseWait time.Duration
	// PriorAttempts is the highest attempt number that earlier runs of the job have
	// used. Every region's attempts are numbered from the one after it.
	PriorAttempts int
	// OnEvent is called with one event at a time on the goroutine of [Job.Run].
	// Recovery waits for it. It may call the job's other methods. If it is nil,
	// failures and restarts are logged to [slog.Default].
	OnEvent func(Event)
}

// DefaultConfig restarts regions under [restart.DefaultExponential], with 30
// seconds of grace and a second to wait for a root cause.
func DefaultConfig() Config {
	return Config{
		Strategy:  restart.DefaultExponential(),
		Planner:   failover.Regional{},
		Grace:     30 * time.Second,
		CauseWait: time.Second,
	}
}

// Validate reports every setting that is out of range.
func (c Config) Validate() error {
	strategy := invalid.Unless(c.Strategy != nil, "supervisor.Config.Strategy", c.Strategy, "one such as restart.None{}")
	if c.Strategy != nil {
		strategy = c.Strategy.Validate()
	}
	return errors.Join(
		strategy,
		invalid.Unless(c.Planner != nil, "supervisor.Config.Planner", c.Planner, "one such as failover.Regional{}"),
		invalid.Unless(c.Grace > 0, "supervisor.Config.Grace", c.Grace, "more than 0"),
		invalid.Unless(c.CauseWait >= 0, "supervisor.Config.CauseWait", c.CauseWait, "0 or more"),
		invalid.Unless(c.PriorAttempts >= 0, "supervisor.Config.PriorAttempts", c.PriorAttempts, "0 or more"),
	)
}
