// Package wordcount times examples/wordcount, as a whole process, beside the same
// program written with batched Go channels.
package wordcount
