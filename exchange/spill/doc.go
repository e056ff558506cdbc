// Package spill carries the channels of package exchange through files, so that
// a producer can finish before its consumers start. Such an edge is blocking.
//
// A [Store] makes ordinary writers whose records go to a file: a [Partition]. Once
// that is complete, a [Reader] turns it back into channels, for a gate or for a
// connection, as often as they are needed. Both ends stay inside the memory
// budget, however much data there is.
//
// A file that is missing, cut or damaged fails its readers with a
// [*failover.LostError], so that its producer can run again. Files do not outlive
// their store, and those of a crashed process are removed by the next one.
// docs/spill.md has more.
package spill
