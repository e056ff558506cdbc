package job

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
)

const (
	auctionEvery, lifetime, windowLength  = 25, 2500, 10_000 // in event time
	seed, categories, minPrice, eventSize = 1, 20, 10, 32
)

// An event is a bid, or the start of an auction, which is named by that Time.
type event struct{ Time, Auction, Category, Price int64 }

func eventAt(n int64) event {
	random := int64(rand.NewPCG(seed, uint64(n)).Uint64() >> 1)
	if n%auctionEvery == 0 {
		return event{Time: n, Auction: n, Category: 1 + random%categories}
	}
	return event{Time: n, Auction: max(0, n/auctionEvery-random%(lifetime/auctionEvery)) * auctionEvery, Price: random >> 32 % 1000}
}

func (e event) appendTo(b []byte) []byte {
	put := binary.LittleEndian.AppendUint64
	return put(put(put(put(b, uint64(e.Time)), uint64(e.Auction)), uint64(e.Category)), uint64(e.Price))
}

func decode(b []byte) event {
	get := func(at int) int64 { return int64(binary.LittleEndian.Uint64(b[at:])) }
	return event{get(0), get(8), get(16), get(24)}
}

type windows map[windowKey]total
type windowKey struct{ Start, Category int64 }
type total struct{ Bids, Sum, Highest int64 }

func (w windows) add(bid event) {
	key := windowKey{bid.Time - bid.Time%windowLength, bid.Category}
	old := w[key]
	w[key] = total{old.Bids + 1, old.Sum + bid.Price, max(old.Highest, bid.Price)}
}

// close removes the windows that are complete at a watermark, and returns a line for each.
func (w windows) close(mark int64) (lines [][]byte) {
	for key, t := range w {
		if key.Start+windowLength-1 <= mark {
			lines = append(lines, fmt.Appendf(nil, "window=%d category=%d bids=%d sum=%d highest=%d\n", key.Start, key.Category, t.Bids, t.Sum, t.Highest))
			delete(w, key)
		}
	}
	return lines
}

// Check compares the output in dir with that of a plain loop.
func Check(dir string, events int64) error {
	all := windows{}
	for n := range events {
		if e := eventAt(n); e.Price >= minPrice {
			e.Category = eventAt(e.Auction).Category
			all.add(e)
		}
	}
	var got [][]byte
	files, err := os.ReadDir(filepath.Join(dir, "out"))
	for i := 0; err == nil && i < len(files); i++ {
		var text []byte
		text, err = os.ReadFile(filepath.Join(dir, "out", files[i].Name()))
		got = slices.AppendSeq(got, bytes.Lines(text))
	}
	want := slices.SortedFunc(slices.Values(all.close(math.MaxInt64)), bytes.Compare)
	if slices.SortFunc(got, bytes.Compare); err == nil && !slices.EqualFunc(got, want, bytes.Equal) {
		err = fmt.Errorf("the %d lines of output are not the %d that %d events give", len(got), len(want), events)
	}
	return err
}
