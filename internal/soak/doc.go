// Package soak runs checkpointed jobs that fail at random and check every record.
//
// A [Job] is a chain of stages under the supervisor and package checkpoint, on a
// [Cluster] of two budgets and a connection. Each attempt has other settings. The
// package's test runs many at once, on budgets that other pools compete for. Its long form is
//
//	go test -race -timeout 0 -v ./internal/soak -duration 10m -seed 0
//
// A seed fixes the jobs, their records and their faults, but not the order in
// which goroutines run.
package soak
