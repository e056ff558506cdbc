// Package overdraft keeps the account of buffers held beyond a pool's size.
//
// Overdraft lets a task finish the record at hand when its pool is empty, so
// that it waits between records, where it can still take a checkpoint, and not
// in the middle of one. Package pool keeps one Account for each local pool.
package overdraft
