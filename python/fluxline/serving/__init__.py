"""The hub's worker processes, which read files, trees and runs for it."""
