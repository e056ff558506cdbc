// Package config reads Flink's configuration keys and files into settings that
// the other packages take as they are.
//
//	settings, err := config.Load(config.File("config.yaml"))
//	budget, err := pool.NewGlobal(settings.Pool)
//	writers, gates, err := exchange.Connect(budget, edge, settings.Exchange)
//	err = restart.Run(ctx, settings.Restart, consume)
//
// [Load] takes any number of sources, each a [File], a [Reader] or a [Map], and
// lays the later ones over the earlier. It reports every mistake at once, with
// its key and line. An unknown key is listed as skipped, but one that looks like
// a slip for one of ours is a mistake: no default quietly takes its place.
//
// The keys are listed in docs/configuration.md.
package config
