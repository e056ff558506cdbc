// Package supervisor runs the tasks of a [failover.Graph] as goroutines and,
// when one fails, restarts only the regions that the failure touched.
//
//	job, err := supervisor.New(graph, setUp, supervisor.DefaultConfig())
//	err = job.Run(ctx)
//
// For each attempt of a region, the [SetUp] function makes what the region's
// tasks share, such as their channels, and returns the [Tasks] to run. When a
// task fails, the supervisor asks the restart strategy whether to go on and the
// planner what to restart. It cancels those regions with the failure as the
// cause, and starts them again once the back-off has passed and all of them
// have stopped and been torn down. No task runs twice at once, and regions
// outside the plan notice nothing.
//
// # What a task's error can say
//
// Any error or panic is a failure. Three kinds of error, wrapped or not, say more:
//   - one marked by [restart.Permanent] ends the job;
//   - a [*LostError] has the partition's producer run again;
//   - one with a method Secondary() bool that returns true is a symptom of a
//     failure elsewhere, such as a channel broken from its other end. It is
//     reported only if no better cause turns up: see [Config.CauseWait].
package supervisor
