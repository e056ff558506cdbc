// Package dataflow runs a graph of operators, and recovers it so that each record takes
// effect exactly once.
//
// You give a [failover.Graph], and an [Operator] for each name in it: a function, and the
// type of the state that it keeps. A [Job] checks the memory, wires the edges, runs each
// operator's function once for each of its tasks, takes checkpoints, and restarts what
// fails. Run again on the same store, it resumes.
//
//	job, err := dataflow.New(graph, dataflow.Operators{
//		"read":  dataflow.Stateful(read, nil),
//		"count": dataflow.Stateful(count, mergeCounts),
//		"store": dataflow.Stateless(store).WithCommit(publish),
//	}, dataflow.DefaultConfig())
//	folder, err := checkpoint.OpenFolder(dir)
//	err = job.Run(ctx, folder)
//
// A function reaches its input and outputs through its [Task]. There is no language of
// operators, no window and no keyed state: those are plain Go in your functions.
// docs/dataflow.md is the guide.
package dataflow
