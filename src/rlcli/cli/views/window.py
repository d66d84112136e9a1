"""The game in a window."""

import os
from typing import Self

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")

import pygame

from rlcli import plugins
from rlcli.cli.views.picture import compose
from rlcli.evaluation.evaluation import Scene
from rlcli.games.game import Game

UNSEEN = {"dummy", "offscreen"}  # the drivers that SDL falls back on where there is no screen


class Window:
    """A pygame window. Closing it, Escape or Q sets `dismissed`."""

    def __init__(self, game: Game) -> None:
        self.game, self.dismissed = game, False
        self.surface: pygame.Surface | None = None

    @classmethod
    def open(cls, game: Game) -> Self | None:
        try:
            pygame.display.init()
        except pygame.error:
            return None
        return None if pygame.display.get_driver() in UNSEEN else cls(game)

    def show(self, scene: Scene) -> None:
        picture = compose(scene, self.game)
        if self.surface is None:
            pygame.display.set_caption(f"rlcli: {plugins.short(self.game.name)}")
            self.surface = pygame.display.set_mode(picture.size, pygame.SCALED | pygame.RESIZABLE)
        self.surface.blit(pygame.image.frombytes(picture.tobytes(), picture.size, "RGB"))
        pygame.display.flip()
        for event in pygame.event.get((pygame.QUIT, pygame.KEYDOWN)):
            self.dismissed |= event.type == pygame.QUIT or event.key in (
                pygame.K_ESCAPE,
                pygame.K_q,
            )
        pygame.event.clear(pump=False)

    def close(self) -> None:
        pygame.display.quit()
