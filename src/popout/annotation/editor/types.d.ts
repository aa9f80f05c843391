// The values that pass between the page and Python. `corrections.py` and `review.py` are their other side.

/** x0, y0, x1, y1, in pixels of the upright image. */
type Xyxy = [number, number, number, number];
type Point = [number, number];

interface BoxEdit {
  kind: "box";
  image: string;
  key: string;
  id: string;
  label: string;
  xyxy: Xyxy;
  yes: boolean;
  new?: boolean;
  origin?: Xyxy;
  withdrawn?: boolean;
  at: number;
}
type FinishEdit = { kind: "finished"; image: string; key: string; done: boolean; at: number };
type NameEdit = { kind: "name"; label: string; name: string | null; at: number };
type ThresholdEdit = { kind: "threshold"; name: string; threshold: number | null; at: number };
type Edit = BoxEdit | FinishEdit | NameEdit | ThresholdEdit;

/** The corners, score, label, whether it is confirmed, its identity, and how odd it is for its class. */
type BoxRow = [number, number, number, number, number, string, boolean, string, number | null];
/** The name, key, address of the original, width, height and boxes. The server sends null for what it hasn't read. */
type ImageRow = [string, string | null, string | null, number | null, number | null, BoxRow[] | null];

interface Status {
  activity: string;
  /** Whether suggestions for the open image are on their way. */
  searching: boolean;
  training: boolean;
  /** The number of finished images that the model was last trained on. */
  learnt: number;
  next: number | null;
  unreadable: number[];
  problems: string[];
  task: { number: number; running: boolean; failed: boolean; text: string };
}

interface Facts {
  identity: string;
  /** The labels of the classes that need no box to exist. */
  classes: string[];
  threshold: number;
  applied: Edit[];
  /** The boxes of `--examples`. */
  given: Edit[];
  /** Without a server: the address of the thumbnails' folder. */
  thumbnails?: string;
  live?: boolean;
  revision?: number;
  status?: Status;
  formats?: string[];
  masks?: boolean;
}

/** A box in the picture: one that the user has confirmed, or a suggestion. */
interface Box {
  id: string;
  label: string;
  xyxy: Xyxy;
  score: number;
  confirmed: boolean;
}

interface Picture {
  index: number;
  name: string;
  /** It is empty, and the size is 0, until the server has read the file. */
  key: string;
  original: string | null;
  width: number;
  height: number;
  /** It is null until the image has been searched. */
  suggestions: Box[] | null;
  oddness: Record<string, number>;
}

type Target = { image: Picture; box: Box };
type Outline = { xyxy: Xyxy; polygon: Point[] };
