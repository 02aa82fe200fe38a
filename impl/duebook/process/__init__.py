"""The seam to the operating system: locks, detached processes, process trees and the sandbox."""
