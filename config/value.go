package config

import (
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/headrace/headrace/exchange"
)

// A value ties a field to its text. On an error, set leaves the field alone.
type value struct {
	set func(text string) error
	get func() string
}

func bind[T any](field *T, parse func(string) (T, error), format func(T) string) value {
	return value{
		set: func(text string) error {
			parsed, err := parse(text)
			if err == nil {
				*field = parsed
			}
			return err
		},
		get: func() string { return format(*field) },
	}
}

// fold drops what never changes a value's meaning: case, spaces around it, and
// the quotes that flink-conf.yaml leaves on.
func fold(text string) string { return strings.ToLower(unquote(text)) }

func unquote(text string) string {
	text = strings.TrimSpace(text)
	if n := len(text); n >= 2 && text[0] == text[n-1] && (text[0] == '"' || text[0] == '\'') {
		text = strings.TrimSpace(text[1 : n-1])
	}
	return text
}

func integer(field *int) value {
	return bind(field, func(text string) (int, error) {
		n, err := strconv.ParseInt(fold(text), 10, 32)
		if err != nil {
			return 0, badValue(text, "a whole number, at most 2147483647")
		}
		return int(n), nil
	}, func(n int) string { return strconv.Itoa(min(n, math.MaxInt32)) })
}

var decimalPattern = lazyPattern(`^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?$`)

// decimal is a number of 32 or 64 bits, as Flink has both.
func decimal(field *float64, bits int) value {
	return bind(field, func(text string) (float64, error) {
		n, err := strconv.ParseFloat(fold(text), bits)
		if err != nil || !decimalPattern().MatchString(fold(text)) {
			return 0, badValue(text, "a number such as 2 or 0.5")
		}
		return n, nil
	}, func(n float64) string { return strconv.FormatFloat(n, 'g', -1, bits) })
}

func boolean(field *bool) value {
	return bind(field, func(text string) (bool, error) {
		if word := fold(text); word == "true" || word == "false" {
			return word == "true", nil
		}
		return false, badValue(text, "true or false")
	}, strconv.FormatBool)
}

// choice is one of some words. An alias stands for another word.
func choice(field *string, aliases map[string]string, words ...string) value {
	return bind(field, func(text string) (string, error) {
		word := fold(text)
		if meant, ok := aliases[word]; ok {
			word = meant
		}
		if at := slices.IndexFunc(words, func(w string) bool { return strings.ToLower(w) == word }); at >= 0 {
			return words[at], nil
		}
		return "", badValue(text, "one of "+strings.Join(words, ", "))
	}, func(word string) string { return word })
}

func size(field *int64) value {
	return bind(field, parseSize, func(n int64) string { return Size(n).String() })
}

// bufferSize saturates, so that a huge size is out of range on 32 bits as well.
func bufferSize(field *int) value {
	return bind(field, func(text string) (int, error) {
		n, err := parseSize(text)
		return int(min(n, math.MaxInt32)), err
	}, func(n int) string { return Size(n).String() })
}

func parseSize(text string) (int64, error) {
	var s Size
	err := s.Set(text)
	return int64(s), err
}

// millis is a duration that Flink cuts to whole milliseconds.
func millis(field *time.Duration) value { return bind(field, parseMillis, formatDuration) }

// flushTimeout also takes -1, which Flink's documentation gives for "never".
func flushTimeout(field *time.Duration) value {
	return orNever(field, parseMillis, exchange.NeverFlush)
}

// orNever is a duration for which -1 stands for never.
func orNever(field *time.Duration, parse func(string) (time.Duration, error), never time.Duration) value {
	return bind(field, func(text string) (time.Duration, error) {
		if rest, negative := strings.CutPrefix(fold(text), "-"); negative {
			if d, _ := parseDuration(rest); d == time.Millisecond {
				return never, nil
			}
		}
		return parse(text)
	}, func(d time.Duration) string {
		if d == never {
			return "-1"
		}
		return formatDuration(d)
	})
}

// checkpointsOff is what Flink's way to turn checkpoints off reads as: an
// interval of 2^63-1 ms.
const checkpointsOff time.Duration = -1

func checkpointInterval(field *time.Duration) value {
	return bind(field, func(text string) (time.Duration, error) {
		off := new(big.Int).Mul(big.NewInt(math.MaxInt64), big.NewInt(int64(time.Millisecond)))
		if n := nanoseconds(text); n != nil && n.Cmp(off) == 0 {
			return checkpointsOff, nil
		}
		return parseMillis(text)
	}, formatDuration)
}

func parseDuration(text string) (time.Duration, error) {
	var d Duration
	err := d.Set(text)
	return time.Duration(d), err
}

func parseMillis(text string) (time.Duration, error) {
	d, err := parseDuration(text)
	return d.Truncate(time.Millisecond), err
}

func formatDuration(d time.Duration) string { return Duration(d).String() }
