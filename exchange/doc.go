// Package exchange moves records between tasks inside a memory budget.
//
// A [Writer] has one channel to each of its readers, and a [Gate] reads many
// channels, fairly and each in order. [Connect] wires a whole edge in one
// process; package remote carries the same channels over a connection.
//
// Records are packed into pooled segments. A reader gets a segment when it is
// full or has been flushed, which by default happens within a millisecond. When a
// reader falls behind, its writer waits: that is back-pressure. With debloating
// on, it waits as soon as the data in flight would take the reader longer than a
// target time.
//
// A stream ends well only through [Writer.Finish]. Closing a writer without it
// is a failure that its readers see, so a deferred Close never passes a cut
// stream off as a whole one.
//
// A writer or a gate belongs to one goroutine at a time. Only Close, Fail, Ended,
// Stats, [Gate.Trigger] and [Gate.Interrupt] may be called from others. Like a map,
// an end that finds two goroutines at work in it panics.
package exchange
