// Package buffer provides handles on the fixed-size segments that package pool
// hands out.
//
// A [Buffer] is a small value; copying it does not add a reference. Whoever gets
// a buffer owns one reference and must release it once. After the last release,
// every method of every copy panics, even if the segment has a new owner.
// References are counted, not named: while others remain, one release too many
// spends another holder's, and the panic comes at that holder's next call.
//
// Retain and Release are safe for concurrent use. The bytes and the length are
// not synchronised: write from one goroutine, then share.
//
// The build tag "invariants", which -race turns on too, fills released segments
// with 0xDB and records where each buffer was taken, for the leak report of
// pool.Global.Close.
package buffer
