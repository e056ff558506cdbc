// Package debloat decides how much data may be in flight towards a reader.
//
// Under back-pressure every buffer fills, and a checkpoint barrier waits behind
// all of them. Debloating keeps only what the reader gets through in a target
// time, so the wait stays near that target however slow the reader is.
//
// The exchange package does all this when [Config.Enabled] is set. To size a
// queue of your own:
//
//  1. Tell a [Meter] what the reader reads, and when it finds nothing to read.
//  2. Once [Config.Period] has passed since the last sample, pass the meter's
//     next [Sample] to a [Sizer] from [New]. A sample taken sooner, as a
//     ticker's can be, never lowers [Adaptive]'s limit.
//  3. Hold writers to the [Limit] that it answers.
//
// If records are large, take the sample just before counting one, so that its
// bytes and the time spent on it fall into the same sample.
//
// # Policies
//
// [Adaptive], the default, limits the bytes in flight and follows a change of
// rate within a few periods. [Classic] is Flink's rule, which limits only the
// size of buffers. Implement [Policy] for a rule of your own.
//
// The package starts no goroutine and reads no clock: time is an argument.
package debloat
