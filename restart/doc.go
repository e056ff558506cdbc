// Package restart decides whether, and when, to start again after a failure.
//
// A [Strategy] is an immutable value: [None], [FixedDelay], [FailureRate],
// [Exponential] or one of your own. Its [State] is told the time of each
// failure and answers with a [Decision]; it reads no clock and never waits.
//
// [Run] loops one function under a strategy:
//
//	err := restart.Run(ctx, restart.DefaultExponential(), consume)
//
// A [Group] does the same for many functions, which start and stop by key.
//
// To drive a strategy from a loop of your own, use [Merge], [Call] and
// [IsPermanent]. [NewBackOff] and [DelayFunc] fit a strategy into the retry
// loops of other libraries.
package restart
