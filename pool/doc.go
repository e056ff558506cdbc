// Package pool shares a fixed memory budget between tasks.
//
// A [Global] is the budget: a number of equal segments, allocated on first use.
// A [Local] pool draws on it for one task's input or output. Its required share
// is guaranteed; its optional share is cut from what no pool requires, and is
// recomputed whenever a pool is created, closed or resized. A pool with a ceiling
// also borrows what the others leave idle. Past all that it may take a few buffers
// on overdraft, which it repays first. A [Lease] counts memory that is held
// elsewhere against the same budget.
//
// Getting and releasing a buffer take no lock and allocate nothing. A lock is
// taken only when a segment moves between a local pool and the budget. A [Cache]
// spares one goroutine the atomic writes as well.
//
// Unlike sync.Pool, a Local is bounded, can be waited on, and catches a double
// release. Use sync.Pool for scratch memory that needs no bound.
package pool
