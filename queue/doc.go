// Package queue passes records between any number of goroutines, inside a memory
// budget that it shares with other queues and pools.
//
// A [Queue] holds bytes, which it copies into the budget's segments. A [Typed]
// holds Go values as they are, and counts their size against the budget. In both,
// a record can be taken as soon as it is put, and it stays charged until it is
// acknowledged, by any goroutine and in any order.
//
// Whatever can wait comes in three forms: with a context, without blocking, and
// as a channel. A call that fails has changed nothing. All methods of a queue are
// safe for concurrent use.
package queue
