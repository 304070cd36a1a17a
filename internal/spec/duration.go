package spec

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	day         = 24 * time.Hour
	maxDuration = 3650 * day
)

var (
	durationTerm  = regexp.MustCompile(`^(\d+(?:\.\d+)?) *([a-z]*) *`)
	durationUnits = map[string]time.Duration{
		"ms": time.Millisecond,
		"s":  time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
		"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
		"d": day, "day": day, "days": day,
		"w": 7 * day, "week": 7 * day, "weeks": 7 * day,
	}
)

// parseDuration reads 90s, 1h30m, 1.5h, 7d or "5 min", to the millisecond.
func parseDuration(text string) (time.Duration, error) {
	if text == "0" {
		return 0, nil
	}
	var total float64
	for rest := strings.ToLower(text); rest != ""; {
		term := durationTerm.FindStringSubmatch(rest)
		if term != nil && term[1] == text {
			return 0, fmt.Errorf("%s has no unit; add s, m, h or d, as in 90s", quote(text))
		}
		if term == nil || durationUnits[term[2]] == 0 {
			return 0, fmt.Errorf("%s is not a length of time such as 90s, 5m, 1h30m or 7d", quote(text))
		}
		number, _ := strconv.ParseFloat(term[1], 64) // too many digits give +Inf
		total += number * float64(durationUnits[term[2]].Milliseconds())
		rest = rest[len(term[0]):]
	}
	if total > float64(maxDuration.Milliseconds()) {
		return 0, fmt.Errorf("%s is longer than the limit of %s", quote(text), FormatDuration(maxDuration))
	}
	return time.Duration(math.Round(total)) * time.Millisecond, nil
}

// FormatDuration prints d in the largest unit that is exact, and days from two on.
func FormatDuration(d time.Duration) string {
	for _, suffix := range []string{"d", "h", "m", "s"} {
		if unit := durationUnits[suffix]; d%unit == 0 && (d != 0 || suffix == "s") && (d > day || suffix != "d") {
			return strconv.FormatInt(int64(d/unit), 10) + suffix
		}
	}
	return strconv.FormatInt(d.Milliseconds(), 10) + "ms"
}
