"""A desktop window that displays frames."""

import os
from typing import override

from search_envs.config.checks import number
from search_envs.utils.arrays import Array

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")

import pygame as pygame  # Other modules import it from here, so that it prints no banner.

_SOFTWARE_CAPABLE_DRIVERS = ("offscreen", "x11")
"""The Linux video drivers on which the window uses a software framebuffer.

SDL's default, accelerated framebuffer loads Mesa and with it the system's LLVM. A later import of
Triton, which bundles another LLVM and which `torch.optim` triggers, then crashes the process.
Wayland has no software framebuffer, so it keeps the default.
"""
_HEADLESS_DRIVERS = ("offscreen", "dummy", "evdev")
_KEY_REPEAT_DELAY_MS = 300
_KEY_REPEAT_INTERVAL_MS = 110


class Window:
    """A window that opens at the first frame. After `close`, or the user's, it ignores frames.

    Args:
        fps: The maximum number of frames per second.
        title: The text of the title bar.

    Attributes:
        closed: Whether it has been closed.

    Raises:
        ValueError: If `fps` is not positive.
    """

    def __init__(self, fps: float, title: str = "uncertain-search") -> None:
        self.fps: float = number(0, above=True)("fps", fps)
        self.closed = False
        self._title = title
        self._window: pygame.Window | None = None
        self._clock = pygame.time.Clock()

    def show(self, frame: Array) -> None:
        """Display `frame`, uint8 RGB of (height, width, 3), waiting as long as `fps` requires."""
        if self.closed:
            return
        surface = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        if self._window is None:
            pygame.display.init()
            if pygame.display.get_driver() in _SOFTWARE_CAPABLE_DRIVERS:
                os.environ.setdefault("SDL_FRAMEBUFFER_ACCELERATION", "0")
            self._window = pygame.Window(self._title, surface.size)
        elif self._window.size != surface.size:
            self._window.size = surface.size
            self._window.position = pygame.WINDOWPOS_CENTERED  # Or it could extend off screen.
        if self._is_close_requested():
            self.close()
            return
        self._window.get_surface().blit(surface, (0, 0))
        self._clock.tick(self.fps)
        self._window.flip()

    def close(self) -> None:
        """Destroy the window. Further calls do nothing."""
        self.closed = True
        if self._window is not None:
            self._window.destroy()
            self._window = None
            pygame.event.pump()  # Some desktops remove the window only after this.

    def _is_close_requested(self) -> bool:
        # All windows share one event queue, so repost the other windows' close events.
        pygame.event.get(exclude=pygame.WINDOWCLOSE)
        is_requested = False
        for event in pygame.event.get(pygame.WINDOWCLOSE):
            if event.window is self._window:
                is_requested = True
            elif event.window is not None:
                pygame.event.post(event)
        return is_requested


class KeyboardWindow(Window):
    """A window that reads key presses in order. Escape closes it.

    It consumes the process's whole event queue, so open no other window beside it.

    Args:
        fps: The maximum number of frames per second.
        title: The text of the title bar.

    Raises:
        OSError: If there is no display, unless `SDL_VIDEODRIVER` selects a headless driver.
    """

    def __init__(self, fps: float, title: str) -> None:
        super().__init__(fps, title)
        advice = "run it on a desktop, or connect with `ssh -X` so that DISPLAY is set"
        try:
            pygame.display.init()
        except pygame.error as error:
            raise OSError(f"keyboard play needs a display ({error}): {advice}") from None
        driver = pygame.display.get_driver()
        if driver in _HEADLESS_DRIVERS and driver != os.environ.get("SDL_VIDEODRIVER"):
            raise OSError(f"keyboard play needs a display, and none was found: {advice}")
        pygame.key.set_repeat(_KEY_REPEAT_DELAY_MS, _KEY_REPEAT_INTERVAL_MS)

    def read_key(self, timeout_ms: int) -> int | None:
        """Return the pygame code of the next key press, which a held key repeats.

        Args:
            timeout_ms: The maximum wait for an event, at least 1. Ctrl-C is handled only after it.

        Returns:
            The code, or None after the timeout or once the window is closed.
        """
        while not self.closed and (event := pygame.event.wait(timeout_ms)).type != pygame.NOEVENT:
            if event.type == pygame.KEYDOWN and event.key != pygame.K_ESCAPE:
                return int(event.key)
            if event.type in (pygame.KEYDOWN, pygame.WINDOWCLOSE, pygame.QUIT):
                self.close()
            elif event.type == pygame.WINDOWEXPOSED and self._window is not None:
                self._window.flip()
        return None

    @override
    def _is_close_requested(self) -> bool:
        """Leave all events to `read_key`, so that no key press is lost."""
        return False
