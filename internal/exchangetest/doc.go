// Package exchangetest is what the tests of the exchange share: transports,
// edges wired over them, budgets that are checked for leaks, and records that
// check themselves.
//
// All that it makes is closed when the test ends, last made first closed. Inside
// a synctest bubble, pass it the bubble's T.
package exchangetest
