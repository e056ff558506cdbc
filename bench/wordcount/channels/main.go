// Channels is examples/wordcount written with Go channels that carry recycled
// batches of words. It splits, hashes, counts and sorts as the example does, so
// that the two differ in how words travel. It has no budget and no restarts.
//
//	channels [-parallelism N] [-top N] PATH...
package main

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"hash/maphash"
	"io"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

const (
	readSize   = 32 << 10
	batchSize  = 32 << 10
	queueDepth = 10 // batches for each pair of tasks, as in the exchange
)

var (
	isSpace = [256]bool{' ': true, '\t': true, '\n': true, '\v': true, '\f': true, '\r': true}
	seed    = maphash.MakeSeed()
)

func main() {
	parallelism := flag.Int("parallelism", min(runtime.GOMAXPROCS(0), 8), "readers and counters")
	top := flag.Int("top", 10, "words to print, or 0 for all")
	flag.Parse()
	var files []string
	for _, path := range flag.Args() {
		check(filepath.WalkDir(path, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				files = append(files, path)
			}
			return err
		}))
	}
	out := bufio.NewWriter(os.Stdout)
	for _, e := range mostFrequent(countWords(files, *parallelism), *top) {
		fmt.Fprintf(out, "%d\t%s\n", e.count, e.word)
	}
	check(out.Flush())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func countWords(files []string, n int) []map[string]*int64 {
	results, queues := make([]map[string]*int64, n), make([]chan []byte, n)
	free := make(chan []byte, n*(n*(queueDepth+1)+1)) // holds every batch there can be
	var readers, counters sync.WaitGroup
	for i := range n {
		queues[i] = make(chan []byte, n*queueDepth)
		counters.Go(func() { results[i] = count(queues[i], free) })
	}
	var taken atomic.Int64
	for range n {
		readers.Go(func() {
			r := reader{queues: queues, free: free, batches: make([][]byte, n)}
			for i := int(taken.Add(1) - 1); i < len(files); i = int(taken.Add(1) - 1) {
				r.read(files[i])
			}
			for target, batch := range r.batches {
				if len(batch) > 0 {
					queues[target] <- batch
				}
			}
		})
	}
	readers.Wait()
	for _, queue := range queues {
		close(queue)
	}
	counters.Wait()
	return results
}

type reader struct {
	queues  []chan []byte
	free    chan []byte
	batches [][]byte
	text    []byte
}

func (r *reader) read(path string) {
	f, err := os.Open(path)
	check(err)
	defer f.Close()
	for held, atEnd := 0, false; !atEnd; {
		r.text = slices.Grow(r.text[:held], readSize+1)
		n, err := f.Read(r.text[held : held+readSize])
		text := r.text[:held+n]
		if atEnd = errors.Is(err, io.EOF); atEnd {
			text = append(text, ' ')
		} else {
			check(err)
		}
		start := 0
		for i := held; i < len(text); i++ {
			if isSpace[text[i]] {
				if i > start {
					r.send(text[start:i])
				}
				start = i + 1
			}
		}
		if held = len(text) - start; start > 0 {
			copy(text, text[start:])
		}
	}
}

func (r *reader) send(word []byte) {
	target := uint64(uint32(maphash.Bytes(seed, word))) * uint64(len(r.batches)) >> 32
	batch := r.batches[target]
	if len(batch)+4+len(word) > cap(batch) {
		if len(batch) > 0 {
			r.queues[target] <- batch
		}
		select {
		case batch = <-r.free:
		default:
			batch = make([]byte, 0, batchSize)
		}
	}
	r.batches[target] = append(binary.LittleEndian.AppendUint32(batch, uint32(len(word))), word...)
}

func count(queue <-chan []byte, free chan<- []byte) map[string]*int64 {
	seen := map[string]*int64{}
	for batch := range queue {
		for rest := batch; len(rest) > 0; {
			end := 4 + binary.LittleEndian.Uint32(rest)
			word := rest[4:end]
			rest = rest[end:]
			n := seen[string(word)]
			if n == nil {
				n = new(int64)
				seen[string(word)] = n
			}
			*n++
		}
		free <- batch[:0]
	}
	return seen
}

type entry struct {
	word  string
	count int64
}

// mostFrequent returns the first top words, or all for 0, by falling count and then by bytes.
func mostFrequent(results []map[string]*int64, top int) []entry {
	var best []entry
	var floor int64 // a word with a lower count cannot be among them
	trim := func() {
		slices.SortFunc(best, func(a, b entry) int {
			if a.count != b.count {
				return cmp.Compare(b.count, a.count)
			}
			return strings.Compare(a.word, b.word)
		})
		if top > 0 && len(best) > top {
			best, floor = best[:top], best[top-1].count
		}
	}
	for _, seen := range results {
		for word, n := range seen {
			if *n >= floor {
				if best = append(best, entry{word, *n}); top > 0 && len(best)/2 > top {
					trim()
				}
			}
		}
	}
	trim()
	return best
}
