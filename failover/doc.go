// Package failover decides which tasks of a job must restart after a failure.
//
// A [Builder] turns operators and the edges between them into an immutable
// [Graph]. Tasks that stream records to each other can only run together, and
// form a [Region]. A [Planner] answers a [Failure] with a [Plan]: the tasks to
// restart and, on request, the reason for each region and a Graphviz drawing.
//
// The package starts no goroutine and reads no clock. To run a graph's tasks
// and carry out the plans, use package supervisor.
package failover
