package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/headrace/headrace/exchange"
)

const readSize = 32 << 10

var isSpace = [256]bool{' ': true, '\t': true, '\n': true, '\v': true, '\f': true, '\r': true}

// A splitter finds words, and keeps its memory from one input to the next.
type splitter struct {
	maxWord int
	found   *atomic.Int64 // counts the words
	text    []byte
}

// split lends emit each word of r.
func (s *splitter) split(ctx context.Context, r io.Reader, emit func(word []byte) error) error {
	for held := 0; ctx.Err() == nil; { // held bytes begin a word that the next read goes on with
		s.text = slices.Grow(s.text[:held], readSize+1)
		n, err := r.Read(s.text[held : held+readSize])
		text, atEnd := s.text[:held+n], errors.Is(err, io.EOF)
		if atEnd {
			text = append(text, ' ')
		} else if err != nil {
			return err
		}
		start, words := 0, int64(0)
		for i := held; i < len(text); i++ {
			if isSpace[text[i]] {
				if i > start {
					if err := emit(text[start:i]); err != nil {
						return err
					}
					words++
				}
				start = i + 1
			}
		}
		if s.found.Add(words); atEnd {
			return nil
		}
		if held = len(text) - start; held > s.maxWord {
			return exchange.ErrRecordTooLarge
		} else if start > 0 {
			copy(text, text[start:])
		}
	}
	return context.Cause(ctx)
}

type entry struct {
	word  string
	count int64
}

// mostFrequent returns the first top words, or all for 0, by falling count and then by bytes.
func mostFrequent(results []counts, top int) []entry {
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
