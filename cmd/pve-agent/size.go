package main

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// size is a flag that counts bytes. Its units are binary, as Proxmox's are.
type size int64

const sizeUnits = "KMGT"

var sizeText = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(?:([KMGT])I?)?(B)?(?:/S)?$`)

func (s *size) Set(text string) error {
	match := sizeText.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text)))
	if match == nil {
		return fmt.Errorf("%q is not a size such as 50M or 1.5G", text)
	}
	bytes, _ := strconv.ParseFloat(match[1], 64) // the pattern admits only numbers
	switch unit := match[2]; {
	case unit != "":
		bytes = math.Ldexp(bytes, 10*(1+strings.Index(sizeUnits, unit)))
	case match[3] == "" && bytes != 0:
		// Proxmox reads a bare bandwidth as KiB, and a bare disk size as GiB.
		return fmt.Errorf("%q has no unit; add K, M, G or T", text)
	}
	if bytes >= 1<<62 {
		return fmt.Errorf("%q is too large", text)
	}
	*s = size(bytes)
	return nil
}

func (s *size) String() string {
	if *s == 0 {
		return "0"
	}
	number, unit := *s, "B"
	for i := 0; i < len(sizeUnits) && number%1024 == 0; i++ {
		number, unit = number/1024, sizeUnits[i:i+1]
	}
	return fmt.Sprintf("%d%s", number, unit)
}

func (*size) Type() string { return "size" }
