//go:build race

package data_test

// underRace trims the repetitions, since each costs several times as much.
const underRace = true
