// The element's JSX type. Save the service's /static/facevouch-capture.d.ts beside this file.

import type { DetailedHTMLProps, HTMLAttributes } from "react";
import type { FacevouchCapture, FacevouchCaptureEventMap, FacevouchCaptureProperties } from "./facevouch-capture";

type EventHandlers = {
  [Type in keyof FacevouchCaptureEventMap as `on${Type}`]: (event: FacevouchCaptureEventMap[Type]) => void;
};

declare module "react" {
  namespace JSX {
    interface IntrinsicElements {
      "facevouch-capture": DetailedHTMLProps<HTMLAttributes<FacevouchCapture>, FacevouchCapture> &
        Partial<FacevouchCaptureProperties & EventHandlers>;
    }
  }
}
