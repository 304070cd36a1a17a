package image

import (
	"path"
	"regexp"
	"strings"
)

var (
	// Proxmox's downloads and pveam, then browsers, download tools and editors.
	temporaryName = regexp.MustCompile(`(?i)^\.|~$|\.tmp(_dwnl|_dcom)?\.\d+$|\.(tmp|temp|part|partial|filepart|crdownload|download|aria2|swp)$`)
	companionName = regexp.MustCompile(`(?i)\.(sig|asc|gpg|sign|pem|md5|md5sum|sha1|sha1sum|torrent|ovf|mf|txt|md|log|notes|protected|manifest)$|^(md5|sha1)sums$|^readme$`)

	compressionSuffix = regexp.MustCompile(`(?i)\.(xz|gz|zst|zstd|bz2)$`)
	formatSuffixes    = regexp.MustCompile(`(?i)(\.(xz|gz|zst|zstd|bz2|qcow2|vmdk|raw|img|ova|iso|tar|tgz|txz))+$`)
	tarSuffix         = regexp.MustCompile(`\.tar\.(xz|gz|zst|bz2)$`)

	importableName = regexp.MustCompile(`^[A-Za-z0-9+=_-][A-Za-z0-9.+=_-]*$`)
)

// IsTemporary reports whether a file name is hidden, or is one under which
// some tool writes a file that it will rename when it is complete.
func IsTemporary(name string) bool { return temporaryName.MatchString(name) }

// IsCandidate reports whether a file in an image folder is meant as an image,
// and so must be either announced or rejected. Checksums, signatures, notes
// and temporary files are not.
func IsCandidate(name string) bool {
	return !IsTemporary(name) && !IsChecksumFile(name) && !companionName.MatchString(name)
}

// Stem returns a file name without its format and compression endings.
func Stem(name string) string { return formatSuffixes.ReplaceAllString(name, "") }

// Uncompressed returns a file name without its compression ending.
func Uncompressed(name string) string { return compressionSuffix.ReplaceAllString(name, "") }

// UseOf guesses from its name what a file is for, before its bytes are at hand.
func UseOf(name string) Use {
	switch strings.ToLower(path.Ext(Uncompressed(name))) {
	case ".iso":
		return UseISO
	case ".tar", ".tgz", ".txz":
		return UseTemplate
	}
	return UseDisk
}

// Matches reports whether a file name is in the family that a glob describes.
// Publishers change the compression of their templates, so a glob for one
// kind of compressed tar file takes the other kinds too.
func Matches(glob, name string) bool {
	if ok, _ := path.Match(glob, name); ok {
		return true
	}
	if !strings.Contains(glob, ".tar.") || !tarSuffix.MatchString(glob) || !tarSuffix.MatchString(name) {
		return false
	}
	ok, _ := path.Match(Uncompressed(glob), Uncompressed(name))
	return ok
}

// Misnamed says what a usable file is, if its name says something else.
func (i Info) Misnamed(name string) string {
	is := string(i.Format)
	if i.Member != "" && i.Format != FormatOVA {
		is = string(FormatTar)
	}
	if i.Compression != "" {
		is += "." + string(i.Compression)
	}
	name = shortEndings.Replace(strings.ToLower(name))
	if i.Format == FormatRaw {
		name = strings.ReplaceAll(name, ".img", ".raw")
	}
	if i.Rejection != nil || strings.HasSuffix(name, "."+is) {
		return ""
	}
	return "the name does not fit the content, which is " + is + " by its header"
}

var shortEndings = strings.NewReplacer(".tgz", ".tar.gz", ".txz", ".tar.xz", ".zstd", ".zst")

// UsableAs reports whether Proxmox takes the file as it is, and for what it
// is, when it has this name in the folder for that use. Proxmox trusts the
// extension: a qcow2 named .raw would import as a disk of junk.
func (i Info) UsableAs(folder Use, name string) bool {
	if i.Rejection != nil || i.NeedsUnpacking() || i.Format.Use() != folder {
		return false
	}
	if folder == UseDisk {
		return importableName.MatchString(name) && strings.HasSuffix(name, i.Extension())
	}
	// A volume id travels inside property strings, which these would break.
	if strings.ContainsAny(name, ",;= \t\r\n") {
		return false
	}
	name = strings.ToLower(name)
	return strings.HasSuffix(name, i.Extension()) || folder == UseISO && strings.HasSuffix(name, ".img")
}
